"""The `method` group of settings."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict, JsonValue


def _import_path(text: str) -> str:
    if ":" not in text:
        raise ValueError(f"{text!r} must be of the form package.module:name")
    return text


ImportPath = Annotated[str, AfterValidator(_import_path)]


@dataclass(frozen=True)
class CodeSettings:
    """A class or a function by name, and its keyword arguments."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    name: ImportPath
    options: dict[str, JsonValue] = field(default_factory=dict)


def _with_options(entry: object) -> object:
    return {"name": entry} if isinstance(entry, str) else entry


NamedCode = Annotated[CodeSettings, BeforeValidator(_with_options)]


@dataclass(frozen=True)
class MethodSettings:
    """Which subclass of `frcnn.Method` is used. Without one, plain Faster R-CNN."""

    name: ImportPath | None = None
    """A subclass of `frcnn.Method`, as `package.module:Class`. Without one, the method is plain Faster
    R-CNN."""
    options: dict[str, JsonValue] = field(default_factory=dict)
    """The keyword arguments of its constructor, as in `method.options.sigma=0.5`."""

    def __post_init__(self) -> None:
        if self.options and self.name is None:
            raise ValueError("options are for a method of your own, and need its name")

"""Settings that name the user's own code, as package.module:name."""

import importlib.util
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

from frcnn.errors import InputError


def import_callable(path: str, setting: str) -> Callable[..., Any]:
    """The standard library is refused: a run's settings could otherwise call any of it."""
    try:
        _refuse_standard_library(path.partition(":")[0], path, setting)
        found = pkgutil.resolve_name(path)
    except InputError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{setting}: cannot import {path}: {error}. Is its folder on PYTHONPATH?") from None
    if not callable(found):
        raise InputError(f"{setting}: {path} is not a function")
    if inspect.isroutine(found) or inspect.isclass(found):  # which the named module may merely have imported
        _refuse_standard_library(found.__module__ or "builtins", path, setting)
    return found


def import_path(code: Callable[..., Any]) -> str:
    """The name under which a class or a function can be imported again."""
    path = f"{getattr(code, '__module__', '?')}:{getattr(code, '__qualname__', '<object>')}"
    if "<" in path:
        raise InputError(
            f"A run must be able to import its code by name, and {code!r} has none. "
            "Define it at the top level of a module, and give the class or the function itself"
        )
    return path


def announce(own_code: Mapping[str, tuple[str, ...]], run: Path) -> None:
    """Name the code that a run is about to import, and refuse any that came with the run."""
    for setting, paths in own_code.items():
        for path in paths:
            print(f"{run} uses your own code: {setting} is {path}", file=sys.stderr)
            for place in _places(path.partition(":")[0]):
                if place.is_relative_to(run.resolve()):
                    raise InputError(
                        f"{setting}: {path} would be imported from the run's own folder, at {place}. "
                        "Read that code, and if you trust it, move it to a folder on PYTHONPATH"
                    )


def _refuse_standard_library(module: str, path: str, setting: str) -> None:
    top = module.partition(".")[0]
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    # A module of the user's may share a name with one of Python's, and come first.
    if top in sys.stdlib_module_names and all(place.is_relative_to(standard) for place in _places(top)):
        raise InputError(f"{setting}: {path} is in Python's standard library, which is never used for this")


def _places(module: str) -> Iterator[Path]:
    """The files and folders of a module and its parents, each given before that one is imported."""
    for name in accumulate(module.split("."), "{}.{}".format):
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):  # importing it will say why
            return
        if spec is not None:
            files = [spec.origin] if spec.has_location else []
            yield from (
                Path(str(place)).resolve() for place in (*files, *(spec.submodule_search_locations or ()))
            )

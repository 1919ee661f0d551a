"""Settings that name the user's own code, as package.module:name."""

import inspect
import pkgutil
import re
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from frcnn.custom_code.modules import source_of
from frcnn.custom_code.private_package import PREFIX
from frcnn.errors import InputError

# Gives the class or the function at a path. Its second argument is the setting that names it.
Importer = Callable[[str, str], Callable[..., Any]]


def import_callable(
    path: str, setting: str, find: Callable[[str], Any] = pkgutil.resolve_name
) -> Callable[..., Any]:
    """The class or the function at `path`, as `find` gives it.

    The standard library is refused: a run's settings could otherwise call any of it.
    """
    try:
        _refuse_standard_library(path.partition(":")[0], path, setting)
        found = find(path)
    except InputError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        cause = re.sub(rf"{PREFIX}\w+\.", "", str(error))
        hint = "" if isinstance(error, AttributeError) else ". Is its folder on PYTHONPATH?"
        raise InputError(f"{setting}: cannot import {path}: {cause}{hint}") from None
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
    named = code
    with suppress(KeyError, AttributeError):  # importing it will say so
        named = attrgetter(code.__qualname__)(sys.modules[code.__module__])
    if named != code:
        raise InputError(
            f"A run finds its code by name, and {path} has been defined again since this one was. "
            "Give the new one, or give each version a name of its own"
        )
    return path


def _refuse_standard_library(module: str, path: str, setting: str) -> None:
    top = module.partition(".")[0]
    if top not in sys.stdlib_module_names:
        return
    # A module of the user's may share a name with one of Python's, and come first.
    source = source_of(top)
    if source is None or source.resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
        raise InputError(f"{setting}: {path} is in Python's standard library, which is never used for this")


def check_options(
    code: Callable[..., Any], options: Mapping[str, Any], setting: str, arguments: int = 0
) -> None:
    """Refuse `options` that `code` would not take after that many positional `arguments`."""
    signature = inspect.signature(code)
    try:
        signature.bind(*[None] * arguments, **options)
    except TypeError as error:
        name = getattr(code, "__name__", repr(code))
        raise InputError(f"{setting} do not fit {name}{signature}: {error}") from None

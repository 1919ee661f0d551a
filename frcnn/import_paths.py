"""Settings that name the user's own code, as package.module:function."""

import pkgutil
from collections.abc import Callable
from typing import Any

from frcnn.errors import InputError


def import_callable(path: str, setting: str) -> Callable[..., Any]:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{setting}: cannot import {path}: {error}. Is its folder on PYTHONPATH?") from None
    if not callable(found):
        raise InputError(f"{setting}: {path} is not a function")
    return found

"""Loading the native libraries that setup.py puts beside this file."""

import ctypes
from ctypes import c_float, c_int64, c_void_p
from pathlib import Path
from typing import Any

from proposal.boxes import Floats, Indices

# These mirror csrc/proposal.h.
INTERFACE = 1
NOT_FINITE, NO_MEMORY, UNSUPPORTED = -1, -2, -3
MAX_COUNT = 2**30 - 1
# boxes, scores, groups, count, threshold, limit, kept
NMS_ARGUMENTS: list[Any] = [c_void_p, c_void_p, c_void_p, c_int64, c_float, c_int64, c_void_p]

_BYTES = ctypes.c_char * 0


class UnusableBackendError(RuntimeError):
    """A back end cannot run here. The message says why, and how to get it."""


def load(name: str, compiler: str) -> ctypes.CDLL:
    """Open a library. `CDLL` releases the GIL for the length of every call."""
    path = Path(__file__).with_name(f"libproposal_{name}.so")
    remedy = f"With {compiler} installed, reinstall frcnn; `pip install -v --no-cache-dir` shows the build"
    if not path.exists():
        raise UnusableBackendError(f"its library was not built. {remedy}")
    try:
        library = ctypes.CDLL(str(path))
        interface = library.proposal_interface()
    except (OSError, AttributeError) as error:
        raise UnusableBackendError(f"its library does not load ({error}). {remedy}") from error
    if interface != INTERFACE:
        raise UnusableBackendError(f"its library was built from another version. {remedy}")
    return library


def address(array: Floats | Indices | None) -> object:
    """A contiguous array, as ctypes passes it for a pointer."""
    if array is None:
        return None
    try:
        return _BYTES.from_buffer(array)  # type: ignore[arg-type]
    except TypeError:  # it is read-only; this way is three times slower, which shows in a small call
        return array.ctypes.data


def require_supported_count(count: int) -> None:
    if count > MAX_COUNT:
        raise ValueError(f"the native back ends take at most {MAX_COUNT} boxes, not {count}")

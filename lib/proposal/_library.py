"""Loading the native libraries that setup.py puts beside this file."""

import ctypes
from pathlib import Path

# The failure codes of csrc/proposal.h.
NOT_FINITE, NO_MEMORY = -1, -2


class UnusableBackendError(RuntimeError):
    """A back end cannot run here. The message says why, and how to get it."""


def load(name: str, compiler: str) -> ctypes.CDLL:
    """Open a library. `CDLL` releases the GIL for the length of every call."""
    path = Path(__file__).with_name(f"libproposal_{name}.so")
    remedy = f"Install {compiler} and reinstall frcnn with `pip install -v --no-cache-dir` to see the build"
    if not path.exists():
        raise UnusableBackendError(f"its library was not built. {remedy}")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise UnusableBackendError(f"its library does not load ({error}). {remedy}") from error

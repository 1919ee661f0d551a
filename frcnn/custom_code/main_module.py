"""Code from a notebook or a script, carried by value to a process that cannot import it."""

import pickle
import sys
from collections.abc import Iterable
from types import ModuleType

import cloudpickle

from frcnn.errors import InputError

MAIN = "__main__"


def pack(paths: Iterable[str]) -> bytes:
    """What `__main__` defines of the "module:name" `paths`, with all that it uses. Empty if nothing."""
    defined = {}
    for path in sorted(paths):
        module, _, name = path.partition(":")
        if module == MAIN:
            outermost = name.partition(".")[0]
            if not hasattr(sys.modules[MAIN], outermost):
                raise InputError(f"The study names {path}, which this script or notebook does not define")
            defined[outermost] = getattr(sys.modules[MAIN], outermost)
    try:
        return cloudpickle.dumps(defined) if defined else b""
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"Each run of a study is a process of its own, and {', '.join(defined)} cannot be sent to it: "
            f"{error}. Make that object inside the class or the function, or move the code to a module"
        ) from None


def unpack(packed: bytes) -> None:
    """Make what `pack` gave this process's `__main__`."""
    module = ModuleType(MAIN)
    vars(module).update(pickle.loads(packed))
    sys.modules[MAIN] = module

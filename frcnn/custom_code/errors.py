"""An error in the user's own code, told by the user's own lines."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from frcnn.custom_code.private_package import public_name
from frcnn.errors import InputError, TrainingError

_NOT_THE_USERS = {"frcnn", "proposal", "tensorflow", "keras", "numpy", *sys.stdlib_module_names}


@contextmanager
def custom_code_errors(custom_code: Mapping[str, tuple[str, ...]]) -> Iterator[None]:
    """Raise InputError for whatever is raised within the modules that `custom_code` names."""
    try:
        yield
    except (InputError, TrainingError):
        raise
    except Exception as raised:
        error = _unwrapped(raised)
        own = {path.partition(":")[0].partition(".")[0] for paths in custom_code.values() for path in paths}
        own.discard("keras")  # of a named optimizer
        frames = [
            (public_name(frame.f_globals.get("__name__", "")).partition(".")[0], frame, line)
            for frame, line in traceback.walk_tb(raised.__traceback__)
        ]
        if not isinstance(error, SyntaxError) and not any(package in own for package, _, _ in frames):
            raise
        shown = [
            (frame, line)
            for package, frame, line in frames
            if package in own or package not in _NOT_THE_USERS
        ]
        lines = traceback.StackSummary.extract(shown).format() + traceback.format_exception_only(error)
        if "SymbolicTensor" in lines[-1] or "symbolic `tf.Tensor`" in lines[-1]:
            lines.append("A hook is traced, and has no values. To see them, train or evaluate with --eager")
        message = "".join(["Your own code failed:\n", *lines]).rstrip()
        # With the same traceback, a post-mortem debugger lands in the user's code.
        raise InputError(message).with_traceback(raised.__traceback__) from error


def _unwrapped(error: BaseException) -> BaseException:
    """A Keras layer raises a copy of an error, with all of its own arguments printed in the message."""
    while (first := error.__context__) and first.__traceback__:
        if not first.__traceback__.tb_frame.f_globals.get("__name__", "").startswith("keras."):
            break
        error = first
    return error

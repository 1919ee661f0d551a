"""Which line of whose code an op, or an error, comes from."""

import site
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_TOOLS = Path(__file__).parent
_FRAMEWORKS = (*(Path(module.__file__ or "").parent for module in (tf, keras, np)), _TOOLS.parent)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALLED = tuple(map(Path, (*site.getsitepackages(), site.getusersitepackages())))
# These stop the gradient of a shift or a scale that cancels in their result, so nothing is lost.
_CANCELLING = {"moments", "reduce_logsumexp", "logaddexp", "logaddexp2", "hypot"}


def users_line(frames: Iterable[Any]) -> tuple[str, int] | None:
    """The innermost of `frames` that is in no installed package.

    Where the user's own code is installed too, it is the innermost outside TensorFlow, Keras and NumPy.
    """
    candidates: list[tuple[bool, tuple[str, int]]] = []
    for frame in frames:
        path = Path(frame.filename)
        installed = _within(path, _INSTALLED)
        if path.parent == _TOOLS and frame.name in ("explain", "_trace"):
            candidates.clear()  # What called `explain` is no part of the loss.
        elif not (
            _within(path, _FRAMEWORKS)
            or (path.is_relative_to(_STANDARD_LIBRARY) and not installed)
            or path.name.startswith(("__autograph_generated", "<frozen"))
        ):
            candidates.append((installed, (frame.filename, frame.lineno)))
    return min(reversed(candidates), key=lambda candidate: candidate[0])[1] if candidates else None


def cancels(op: tf.Operation) -> bool:
    """Whether `op` is a StopGradient that TensorFlow or Keras made for a value that the result ignores."""
    if op.type != "StopGradient":
        return False
    for frame in reversed(list(op.traceback or ())):
        if not _within(Path(frame.filename), _FRAMEWORKS):
            break
        if frame.name in _CANCELLING:
            return True
    return False


def _within(path: Path, roots: Iterable[Path]) -> bool:
    return any(path.is_relative_to(root) for root in roots)

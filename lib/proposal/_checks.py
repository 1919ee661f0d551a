"""Checks of arguments, shared by the public entries. Each failure is a ValueError that names the argument."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from proposal.boxes import Floats

Shape = tuple[int, ...]

_FLOAT32 = np.dtype(np.float32)  # comparing with the class would convert it in every call


class BadResultError(TypeError, ValueError):
    """A rule or a choice of one's own returned something of the wrong type or shape."""


def as_float32(name: str, values: ArrayLike) -> Floats:
    """`values` laid out as the native code reads them; copied only if they are not already."""
    array = np.asarray(values)
    flags = array.flags
    if array.dtype == _FLOAT32 and flags.c_contiguous and flags.aligned:
        return array
    # Asking by cast and not by kind admits bfloat16, which NumPy itself does not know.
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    with np.errstate(over="ignore"):  # what overflows is reported later, with its row
        return array.astype(np.float32, order="C")


def as_ranking(name: str, values: ArrayLike) -> Floats:
    """Float32 numbers with the order and the ties of `values`, even where rounding would merge some."""
    array = np.asarray(values)
    rounded = as_float32(name, array)
    if rounded is array or np.can_cast(array.dtype, _FLOAT32) or not np.isfinite(array).all():
        return rounded
    if array.dtype.kind == "f" and (rounded == array).all():
        return rounded
    # Positive floats are in the order of their bits, so ranks can be read as floats.
    # They start at the smallest normal one, since a processor may be set to take any below that for 0.
    ranks = np.unique(array, return_inverse=True)[1].reshape(array.shape)
    return np.asarray(ranks + 2**23, np.int32, order="C").view(np.float32)


def require_finite(**arrays: NDArray[Any]) -> None:
    """Name the first row, in the first of these arrays, that holds a NaN or an infinity."""
    for name, array in arrays.items():
        finite = np.isfinite(array)
        if not finite.all():
            row = int(np.argwhere(~finite)[0, 0])
            raise ValueError(f"{name} must be finite in float32, but row {row} is {array[row].tolist()}")


def require_proper(boxes: Floats) -> None:
    """Name the first box that is not finite, or else the first that ends before it begins."""
    require_finite(boxes=boxes)
    inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    if inverted.any():
        row = int(inverted.argmax())
        raise ValueError(f"boxes must have x1 <= x2 and y1 <= y2, but row {row} is {boxes[row].tolist()}")


def require_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, (int, np.integer)) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")


def require_between(name: str, value: Any, low: float, high: float) -> None:
    # `float` comes first because asking an abstract class is slow, and this runs on every call.
    is_number = isinstance(value, (float, Real)) and not isinstance(value, bool)
    if not is_number or not low <= value <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def require_one_score_a_box(boxes: Shape, scores: Shape, groups: Shape | None) -> None:
    if len(scores) != 1 or boxes != (scores[0], 4):
        raise ValueError(f"boxes must be (N, 4) and scores (N,), not {boxes} and {scores}")
    if groups is not None and groups != scores:
        raise ValueError(f"groups must be {scores}, one for each box, not {groups}")

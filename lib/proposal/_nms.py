"""Non-maximum suppression: the contract, and the choice of a back end."""

import warnings
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from proposal import _cpu, _reference
from proposal._boxes import Indices
from proposal._checks import as_float32, require_between, require_count
from proposal._library import UnusableBackendError


def backends() -> list[str]:
    """The back ends that are usable here."""
    try:
        _cpu.library()
    except UnusableBackendError:
        return ["numpy"]
    return ["numpy", "cpu"]


@cache
def resolve_backend(backend: str) -> str:
    """The name of the back end that `backend` stands for; raises if it is unknown or unusable."""
    if backend not in ("auto", "numpy", "cpu"):
        raise ValueError(f"backend must be 'auto', 'numpy' or 'cpu', not {backend!r}")
    if backend == "numpy":
        return backend
    try:
        _cpu.library()
    except UnusableBackendError as error:
        message = f"The 'cpu' NMS back end is unusable: {error}."
        if backend == "cpu":
            raise UnusableBackendError(message) from None
        warnings.warn(f"{message} Using NumPy, which is far slower.", RuntimeWarning, stacklevel=2)
        return "numpy"
    return "cpu"


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    max_output: int | None = None,
    *,
    groups: ArrayLike | None = None,
    backend: str = "auto",
) -> Indices:
    """Indices of the boxes that no better kept box overlaps by more than `iou_threshold`, best first."""
    boxes, scores = as_float32("boxes", boxes), as_float32("scores", scores)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ValueError(f"boxes must be (N, 4) and scores (N,), not {boxes.shape} and {scores.shape}")
    require_between("iou_threshold", iou_threshold, 0, 1)
    if max_output is not None:
        require_count("max_output", max_output, 0)
    limit = len(scores) if max_output is None else min(max_output, len(scores))
    groups = None if groups is None else np.ascontiguousarray(groups, np.int64)
    if groups is not None and groups.shape != scores.shape:
        raise ValueError(f"groups must be {scores.shape}, one for each box, not {groups.shape}")
    kernel = _cpu if resolve_backend(backend) == "cpu" else _reference
    return kernel.nms(boxes, scores, groups, float(iou_threshold), int(limit))

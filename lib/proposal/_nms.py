"""Non-maximum suppression."""

import numpy as np
from numpy.typing import ArrayLike

from proposal._boxes import Indices, iou


def backends() -> list[str]:
    """The back ends that are usable here."""
    return ["numpy"]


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
    corners = np.asarray(boxes, np.float32)
    group = np.zeros(len(corners), np.int64) if groups is None else np.asarray(groups)
    waiting = np.argsort(-np.asarray(scores, np.float32), kind="stable")
    kept: list[int] = []
    while len(waiting) and len(kept) != max_output:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        overlaps = iou(corners[best, None], corners[waiting])[0] > np.float32(iou_threshold)
        waiting = waiting[~(overlaps & (group[waiting] == group[best]))]
    return np.array(kept, np.int64)

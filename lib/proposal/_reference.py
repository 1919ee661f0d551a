"""The NumPy back end. It is the specification: every other one must return the same indices."""

import numpy as np

from proposal._checks import require_finite, require_proper
from proposal.boxes import Floats, Indices, iou


def top_k(scores: Floats, k: int) -> Indices:
    """Indices of the `k` highest scores, best first, and the lower index first on a tie."""
    require_finite(scores=scores)
    return np.argsort(-scores, kind="stable")[:k]


def nms(boxes: Floats, scores: Floats, groups: Indices | None, threshold: float, limit: int) -> Indices:
    require_proper(boxes)
    waiting = top_k(scores, len(scores))
    kept: list[int] = []
    while len(waiting) and len(kept) < limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        # An area too large for float32 makes the ratio 0 or NaN, and neither is above a threshold.
        with np.errstate(all="ignore"):
            overlaps = iou(boxes[best, None], boxes.take(waiting, axis=0))[0] > np.float32(threshold)
        if groups is not None:
            overlaps &= groups[waiting] == groups[best]
        waiting = waiting[~overlaps]
    return np.array(kept, np.int64)

"""Non-maximum suppression: the public entry and its checks."""

import numpy as np
from numpy.typing import ArrayLike

from proposal._backends import fastest_backend, open_backend
from proposal._checks import as_float32, as_ranking, require_between, require_count, require_one_score_a_box
from proposal.boxes import Indices


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    max_output: int | None = None,
    *,
    groups: ArrayLike | None = None,
    backend: str = "auto",
) -> Indices:
    """Indices of the boxes that no better kept box overlaps by more than `iou_threshold`, best first.

    Boxes are visited by falling score, the lower index first on a tie, until `max_output` are kept. The IoU
    is taken in float32, and a box without area overlaps nothing. Every back end returns the same indices.

    Args:
        boxes: (N, 4) as (x1, y1, x2, y2).
        scores: (N,). They are compared in their own dtype.
        iou_threshold: From 0 to 1.
        max_output: The most to keep, over all groups.
        groups: (N,) integers. Boxes of different groups never suppress each other.
        backend: "auto", "numpy", "cpu" or "cuda". "cpu:avx512", "cpu:avx2" and "cpu:portable" force an
            instruction set, and "cuda:1" chooses a GPU.

    Raises:
        ValueError: An argument is wrong, or a row is not finite.
        RuntimeError: The back end cannot run here, or CUDA failed.
    """
    boxes, scores = as_float32("boxes", boxes), as_ranking("scores", scores)
    groups = None if groups is None else _as_groups(groups)
    if boxes.ndim == 1 and not len(boxes):  # an empty list cannot show its four columns
        boxes = boxes.reshape(0, 4)
    require_one_score_a_box(boxes.shape, scores.shape, None if groups is None else groups.shape)
    require_between("iou_threshold", iou_threshold, 0, 1)
    limit = len(scores)
    if max_output is not None:
        require_count("max_output", max_output, 0)
        if max_output < limit:
            limit = int(max_output)
    return open_backend(backend).nms(boxes, scores, groups, float(iou_threshold), limit)


def resolve_backend(backend: str) -> str:
    """The name of the back end that `nms` would use. It raises and warns as `nms` would."""
    open_backend(backend)
    return fastest_backend() if backend == "auto" else backend


def _as_groups(groups: ArrayLike) -> Indices:
    array = np.asarray(groups)
    if array.dtype.kind not in "iub" and array.size:
        raise ValueError(f"groups must hold integers, not {array.dtype}")
    return array.astype(np.int64, order="C", copy=not array.flags.aligned)

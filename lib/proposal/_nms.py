"""Non-maximum suppression: the public entry and its checks."""

import numpy as np
from numpy.typing import ArrayLike

from proposal._backends import fastest_backend, open_backend
from proposal._checks import (
    as_float32,
    as_ranking,
    require_between,
    require_count,
    require_finite,
    require_one_score_a_box,
)
from proposal._cpu import CpuBackend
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
        ValueError: An argument is wrong, a row is not finite, or a box ends before it begins.
        RuntimeError: The back end cannot run here, or CUDA failed.

    Examples:
        >>> proposal.nms([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]], [0.8, 0.9, 0.7], 0.5)
        array([1, 2])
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


def nms_many(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    max_output: int | None = None,
    *,
    groups: ArrayLike | None = None,
    backend: str = "auto",
) -> Indices:
    """`nms` of the same boxes under each row of `scores` (S, N), as for S draws of noise.

    Returns (S, min(max_output, N)) indices, each row padded with -1. The C++ code finds the overlaps once.

    Examples:
        >>> proposal.nms_many([[0, 0, 10, 10], [1, 0, 11, 10]], [[0.8, 0.9], [0.9, 0.8]], 0.5).tolist()
        [[1, -1], [0, -1]]
    """
    boxes, scores = as_float32("boxes", boxes), as_ranking("scores", scores)
    groups = None if groups is None else _as_groups(groups)
    if scores.ndim != 2:
        raise ValueError(f"scores must be (S, N), a row for each draw, not {scores.shape}")
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    require_one_score_a_box(boxes.shape, scores.shape[1:], None if groups is None else groups.shape)
    require_between("iou_threshold", iou_threshold, 0, 1)
    limit = len(boxes)
    if max_output is not None:
        require_count("max_output", max_output, 0)
        limit = min(limit, int(max_output))
    opened = open_backend(backend)
    if isinstance(opened, CpuBackend):
        return opened.nms_many(boxes, scores, groups, float(iou_threshold), limit)
    require_finite(scores=scores)
    kept = np.full((len(scores), limit), -1, np.int64)
    for row, draw in zip(kept, scores, strict=True):
        found = opened.nms(boxes, draw, groups, float(iou_threshold), limit)
        row[: len(found)] = found
    return kept


def resolve_backend(backend: str) -> str:
    """The name of the back end that `nms` would use. It raises and warns as `nms` would.

    Examples:
        >>> proposal.resolve_backend("numpy")
        'numpy'
    """
    open_backend(backend)
    return fastest_backend() if backend == "auto" else backend


def _as_groups(groups: ArrayLike) -> Indices:
    array = np.asarray(groups)
    if array.dtype.kind not in "iub" and array.size:
        raise ValueError(f"groups must hold integers, not {array.dtype}")
    return array.astype(np.int64, order="C", copy=not array.flags.aligned)

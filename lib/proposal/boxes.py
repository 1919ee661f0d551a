"""Box arithmetic in NumPy, on (N, 4) arrays of (x1, y1, x2, y2). `proposal.tf_boxes` is its twin."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

__all__ = ["Floats", "Indices", "area", "base_anchors", "clip", "decode", "encode", "grid_anchors", "iou"]

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

# An untrained network can ask for any size; this lets a 16-pixel anchor grow to 1000 and keeps exp finite.
MAX_LOG_SCALE = math.log(1000 / 16)


def area(boxes: Floats) -> Floats:
    """Width times height; 0 for an empty or inverted box.

    Examples:
        >>> boxes.area(np.float32([[0, 0, 10, 5]])).tolist()  # (N, 4) to (N,)
        [50.0]
    """
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 0)
    return sides[:, 0] * sides[:, 1]


def iou(a: Floats, b: Floats) -> Floats:
    """Intersection over union of every pair, (len(a), len(b)). A box without area overlaps nothing.

    Examples:
        >>> boxes.iou(np.float32([[0, 0, 10, 10]]), np.float32([[0, 0, 10, 5], [20, 20, 30, 30]])).tolist()
        [[0.5, 0.0]]
    """
    if a.shape[1:] != (4,) or b.shape[1:] != (4,):
        raise ValueError(
            "proposal.boxes.iou pairs every box of (N, 4) with every box of (M, 4), and was given "
            f"{a.shape} and {b.shape}. Unlike proposal.tf_boxes.iou, it does not broadcast"
        )
    sides = np.maximum(np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2]), 0)
    inter = sides[..., 0] * sides[..., 1]
    union = area(a)[:, None] + area(b) - inter
    return np.divide(inter, union, out=np.zeros_like(inter), where=inter > 0)


def decode(deltas: Floats, anchors: Floats) -> Floats:
    """Move each anchor's centre by (dx, dy) of its size, and scale its size by exp(dw, dh).

    Examples:
        >>> boxes.decode(np.float32([[0.5, 0, 0, 0]]), np.float32([[0, 0, 10, 10]])).tolist()  # both (N, 4)
        [[5.0, 0.0, 15.0, 10.0]]
    """
    size = anchors[:, 2:] - anchors[:, :2]
    centre = anchors[:, :2] + 0.5 * size + deltas[:, :2] * size
    half = 0.5 * size * np.exp(np.minimum(deltas[:, 2:], MAX_LOG_SCALE))
    return np.concatenate([centre - half, centre + half], axis=1)


def encode(targets: Floats, anchors: Floats) -> Floats:
    """The deltas that `decode` turns into `targets`. Both must have area.

    Examples:
        >>> boxes.encode(np.float32([[5, 0, 15, 10]]), np.float32([[0, 0, 10, 10]])).tolist()  # both (N, 4)
        [[0.5, 0.0, 0.0, 0.0]]
    """
    size, target_size = anchors[:, 2:] - anchors[:, :2], targets[:, 2:] - targets[:, :2]
    shift = (targets[:, :2] + 0.5 * target_size) - (anchors[:, :2] + 0.5 * size)
    return np.concatenate([shift / size, np.log(target_size / size)], axis=1)


def clip(boxes: Floats, image_size: tuple[int, int]) -> Floats:
    """Cut boxes to an image of (height, width).

    Examples:
        >>> boxes.clip(np.float32([[-5, 0, 50, 50]]), (20, 30)).tolist()
        [[0.0, 0.0, 30.0, 20.0]]
    """
    height, width = image_size
    return np.clip(boxes, 0, np.array([width, height, width, height], boxes.dtype))


def base_anchors(sizes: Sequence[float], ratios: Sequence[float]) -> Floats:
    """Boxes centred on the origin, of area size**2 and height / width = ratio. Sizes vary fastest.

    Examples:
        >>> boxes.base_anchors([16], [1, 4]).tolist()
        [[-8.0, -8.0, 8.0, 8.0], [-4.0, -16.0, 4.0, 16.0]]
    """
    stretch = np.sqrt(np.asarray(ratios, np.float64))[:, None]
    half = np.stack([np.asarray(sizes) / stretch, np.asarray(sizes) * stretch], axis=-1).reshape(-1, 2) / 2
    return np.concatenate([-half, half], axis=1).astype(np.float32)


def grid_anchors(base: Floats, map_size: tuple[int, int], stride: float) -> Floats:
    """`base` shifted by index * stride to each cell of a (height, width) map. Order: (row, column, base).

    Examples:
        >>> boxes.grid_anchors(np.float32([[-8, -8, 8, 8]]), (1, 2), 16).tolist()
        [[-8.0, -8.0, 8.0, 8.0], [8.0, -8.0, 24.0, 8.0]]
    """
    y, x = np.indices(map_size, np.float32).reshape(2, -1) * np.float32(stride)
    return (np.stack([x, y, x, y], axis=1)[:, None] + base).reshape(-1, 4)

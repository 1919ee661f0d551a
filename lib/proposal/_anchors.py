"""Anchors: a few base shapes, repeated at every cell of a feature map."""

from collections.abc import Sequence

import numpy as np

from proposal._boxes import Floats


def base_anchors(sizes: Sequence[float], ratios: Sequence[float]) -> Floats:
    """Boxes centred on the origin, of area size**2 and height / width = ratio. Sizes vary fastest."""
    stretch = np.sqrt(np.asarray(ratios, np.float64))[:, None]
    half = np.stack([np.asarray(sizes) / stretch, np.asarray(sizes) * stretch], axis=-1).reshape(-1, 2) / 2
    return np.concatenate([-half, half], axis=1).astype(np.float32)


def grid_anchors(base: Floats, map_size: tuple[int, int], stride: float) -> Floats:
    """`base` shifted by index * stride to each cell of a (height, width) map. Order: (row, column, base)."""
    y, x = np.indices(map_size, np.float32).reshape(2, -1) * np.float32(stride)
    return (np.stack([x, y, x, y], axis=1)[:, None] + base).reshape(-1, 4)

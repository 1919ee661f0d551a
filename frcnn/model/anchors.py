"""Anchors for maps whose size is known only when the graph runs."""

import numpy as np
import tensorflow as tf

from frcnn.settings.model import ModelSettings
from proposal.boxes import base_anchors


def pyramid_anchors(settings: ModelSettings, map_shapes: tf.Tensor, canvas: tf.Tensor) -> tf.Tensor:
    """(A, 4) in (level, row, column, ratio, size) order, for maps (L, 2) of a padded image (2,)."""
    levels = []
    for level, (sizes, stride) in enumerate(zip(settings.anchor_sizes, settings.strides, strict=True)):
        base = base_anchors(sizes, settings.anchor_ratios)
        base = (np.rint(base) if settings.round_anchors else base).reshape(-1)
        shape = map_shapes[level]
        step = canvas // shape if settings.anchor_stride == "fitted" else (stride, stride)
        y, x = (tf.cast(tf.range(shape[axis]) * step[axis], tf.float32)[:, None] for axis in (0, 1))
        is_x = np.resize(np.array([1, 0], np.float32), len(base))
        levels.append(tf.reshape((y * (1 - is_x))[:, None] + (x * is_x + base), [-1, 4]))
    return tf.concat(levels, axis=0)

"""The proposal layer's arguments: checked, and cut down to what NumPy needs to see."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

LevelSizes: TypeAlias = Sequence[int | tf.Tensor] | tf.Tensor | None


class Inputs(NamedTuple):
    logits: tf.Tensor  # (B, A)
    deltas: tf.Tensor  # (B, A, 4)
    anchors: tf.Tensor  # (A, 4), or (B, A, 4) where each image has its own
    image_sizes: tf.Tensor  # int32 (B, 2)
    level_sizes: tf.Tensor  # int32 (L,)

    def at(self, index: tf.Tensor) -> "Inputs":
        """The inputs of only the anchors `index` (B, N) of each image, as one level."""
        logits, deltas = (tf.gather(x, index, batch_dims=1) for x in (self.logits, self.deltas))
        anchors = tf.gather(self.anchors, index, batch_dims=int(self.anchors.shape.rank == 3))
        return Inputs(logits, deltas, anchors, self.image_sizes, tf.shape(index)[1:])


def checked_inputs(
    logits: tf.Tensor, deltas: tf.Tensor, anchors: tf.Tensor, image_sizes: tf.Tensor, level_sizes: LevelSizes
) -> Inputs:
    """The layer's arguments as tensors, checked as far as their static shapes allow."""
    floats = [tf.cast(tf.convert_to_tensor(x), tf.float32) for x in (logits, deltas, anchors)]
    levels = tf.shape(floats[0])[-1:] if level_sizes is None else level_sizes
    sizes = [tf.convert_to_tensor(x) for x in (image_sizes, levels)]
    for name, size in zip(("image_sizes", "level_sizes"), sizes, strict=True):
        if not size.dtype.is_integer:
            raise TypeError(f"{name} must hold integers, not {size.dtype.name}.")
    inputs = Inputs(*floats, *(tf.cast(size, tf.int32) for size in sizes))
    check_shapes(*(x.shape for x in inputs[:4]))
    if level_sizes is None:
        return inputs._replace(level_sizes=tf.reshape(inputs.level_sizes, [1]))
    if inputs.level_sizes.shape.rank != 1 or inputs.level_sizes.shape[0] is None:
        raise ValueError(f"level_sizes must be a vector of known length, not of shape {sizes[1].shape}.")
    known, count = tf.get_static_value(inputs.level_sizes), inputs.logits.shape[1]
    if known is not None and count is not None:
        _check_levels(known, count)
    return inputs


def _check_levels(level_sizes: np.ndarray, count: int) -> None:
    if level_sizes.sum() != count or (level_sizes < 0).any():
        raise ValueError(f"level_sizes {level_sizes.tolist()} must add up to the {count} anchors.")


def check_shapes(*shapes: Sequence[int | None]) -> None:
    logits, deltas, anchors, image_sizes = (tf.TensorShape(shape) for shape in shapes)
    try:
        deltas.with_rank(3).merge_with(logits.with_rank(2).concatenate([4]))
        first = 0 if anchors.rank == 3 else 1
        anchors.merge_with(logits[first:].concatenate([4])).merge_with(deltas[first:])
        image_sizes.merge_with(logits[:1].concatenate([2]))
    except ValueError:
        raise ValueError(
            "Expected logits (B, A), deltas (B, A, 4), anchors (A, 4) or (B, A, 4), and image_sizes (B, 2), "
            f"but got {logits}, {deltas}, {anchors} and {image_sizes}."
        ) from None


def shortlist(inputs: Inputs, top_n: int) -> tuple[Inputs, tf.Tensor]:
    """Each level's `top_n` best anchors, and their indices (B, N). No other anchor can be proposed.

    On a GPU this spares copying the rest, over nine tenths, to the host.
    """
    # A row that is not finite goes to the front, where `check_values` will see it.
    finite = tf.math.is_finite(inputs.logits) & tf.reduce_all(tf.math.is_finite(inputs.deltas), axis=-1)
    ranked = tf.where(finite, inputs.logits, np.inf)
    levels = tf.split(ranked, inputs.level_sizes, axis=1, num=inputs.level_sizes.shape[0])
    counts, starts = tf.minimum(inputs.level_sizes, top_n), [0, *accumulate(tf.unstack(inputs.level_sizes))]
    best = [
        tf.cast(tf.math.top_k(level, counts[i]).indices, tf.int64) + tf.cast(starts[i], tf.int64)
        for i, level in enumerate(levels)
    ]
    index = tf.concat(best, axis=1)
    return inputs.at(index)._replace(level_sizes=counts), index


def check_values(logits: np.ndarray, deltas: np.ndarray, index: np.ndarray) -> None:
    for name, values in (("logits", logits), ("deltas", deltas)):
        if not np.isfinite(values).all():
            image, row = np.argwhere(~np.isfinite(values))[0, :2]
            raise ValueError(
                f"The RPN's {name} are not finite, first at image {image}, anchor {index[image, row]}."
            )

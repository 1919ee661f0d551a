"""Which anchors and regions are trained on, and towards what. Both stages share the matching and sampling.

Indices and labels are int64, since TensorFlow does int32 arithmetic on the host even where there is a GPU.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.method.records import BACKGROUND, IGNORED, Labels, Sample

# A box that lies inside a crowd by more than this share of its own area is not used as background.
CROWD_COVER = 0.7
# True boxes are compared this many at a time, so that memory does not grow with their number.
TRUTH_CHUNK = 16


class Match(NamedTuple):
    """How each of N boxes relates to its image's truth. All (B, N)."""

    iou: tf.Tensor  # with the object that it overlaps most
    truth: tf.Tensor  # that object's row
    is_closest: tf.Tensor  # no other box overlaps some object more
    in_crowd: tf.Tensor


def match(boxes: tf.Tensor, batch: Batch) -> Match:
    """Match boxes (B, N, 4), or anchors (1, N, 4), to the truth."""
    x1, y1, x2, y2 = tf.unstack(tf.transpose(tf.stop_gradient(boxes), [2, 0, 1])[:, :, None], 4)  # (B, 1, N)
    area = (x2 - x1) * (y2 - y1)

    def compare(first: tf.Tensor, so_far: Match) -> tuple[tf.Tensor, Match]:
        rows = slice(first, first + TRUTH_CHUNK)
        left, top, right, bottom = tf.split(batch.boxes[:, rows], 4, axis=-1)  # (B, chunk, 1)
        width = tf.nn.relu(tf.minimum(x2, right) - tf.maximum(x1, left))
        inter = width * tf.nn.relu(tf.minimum(y2, bottom) - tf.maximum(y1, top))
        is_object, is_crowd = (
            tf.cast(x[:, rows, None], tf.float32) for x in (batch.is_object, batch.is_crowd)
        )
        iou = inter * is_object / tf.maximum(area + (right - left) * (bottom - top) - inter, 1e-12)
        best, each_best = tf.reduce_max(iou, axis=1), tf.reduce_max(iou, axis=2, keepdims=True)
        return first + TRUTH_CHUNK, Match(
            tf.maximum(best, so_far.iou),
            tf.where(best > so_far.iou, tf.cast(first, tf.int64) + tf.argmax(iou, axis=1), so_far.truth),
            so_far.is_closest | tf.reduce_any(iou >= tf.maximum(each_best, 1e-12), axis=1),
            so_far.in_crowd | (tf.reduce_max(inter * is_crowd, axis=1) > CROWD_COVER * area[:, 0]),
        )

    shape = [batch.boxes.shape[0], tf.shape(boxes)[1]]
    nothing = Match(*(tf.zeros(shape, dtype) for dtype in (tf.float32, tf.int64, tf.bool, tf.bool)))
    count = tf.shape(batch.boxes)[1]
    return tf.while_loop(lambda first, _: first < count, compare, (0, nothing), parallel_iterations=1)[1]


def label_by_iou(
    boxes: tf.Tensor,
    batch: Batch,
    positive_iou: float,
    negative_iou: float | None = None,
    *,
    keep_closest: bool = False,
    ignore_crowds: bool = True,
) -> Labels:
    """Label boxes by their IoU with the ground truth. `Method.label_anchors` has an example.

    Args:
        boxes: (B, N, 4), or (1, N, 4) for all images.
        batch: The images and their ground truth.
        positive_iou: From this IoU up, a box gets its object's class.
        negative_iou: Below this it is BACKGROUND, and between the two IGNORED. By default there is no gap.
        keep_closest: Each object's best boxes are positive whatever their IoU.
        ignore_crowds: A box that lies mostly inside a crowd region is IGNORED, and not BACKGROUND.

    Returns:
        `Labels`, each (B, N).
    """
    found = match(boxes, batch)
    positive = (found.iou >= positive_iou) & (found.iou > 0)
    if keep_closest:
        positive |= found.is_closest
    negative = ~positive if negative_iou is None else found.iou < negative_iou
    if ignore_crowds:
        negative &= ~found.in_crowd
    classes = tf.gather(tf.cast(batch.labels, tf.int64), found.truth, batch_dims=1)
    return Labels(
        found.truth, found.iou, tf.where(positive, classes, tf.where(negative, np.int64(BACKGROUND), IGNORED))
    )


def sample(
    boxes: tf.Tensor, labels: Labels, keys: tf.Tensor, batch: Batch, count: int, positive_share: float
) -> Sample:
    """Choose up to `count` of each image's boxes: positives up to their share, and background for the rest.

    Args:
        boxes: (B, N, 4), or (N, 4) for all images.
        labels: Theirs, each (B, N).
        keys: (B, N), from 0 to 1. The highest are taken, so `Method.random` gives a random sample.
        batch: The images and their ground truth.
        count: The size of the sample, which is padded if there are too few boxes.
        positive_share: The most of it that may be positive.

    Examples:
        >>> class HardestProposals(frcnn.Method):
        ...     def sample_regions(self, proposals, batch, stage):
        ...         labels = self.label_regions(proposals.boxes, batch, stage)
        ...         labels = labels._replace(label=tf.where(proposals.valid, labels.label, IGNORED))
        ...         return sample(proposals.boxes, labels, tf.sigmoid(proposals.logits), batch, 32, 0.5)
    """

    def best(wanted: tf.Tensor, number: int) -> tuple[tf.Tensor, tf.Tensor]:
        ranks = tf.pad(tf.where(wanted, keys, -1.0), [[0, 0], [0, count]], constant_values=-1.0)
        return _top_k(ranks, number)

    positive_keys, positives = best(labels.label > BACKGROUND, int(count * positive_share))
    negative_keys, negatives = best(tf.equal(labels.label, BACKGROUND), count)
    priority = tf.concat([tf.where(positive_keys >= 0, 2.0, -1.0), negative_keys], axis=1)
    chosen_keys, chosen = _top_k(priority, count)
    valid = chosen_keys >= 0
    index = tf.where(valid, tf.gather(tf.concat([positives, negatives], 1), chosen, batch_dims=1), 0)
    row, iou, label = (tf.gather(x, index, batch_dims=1) for x in labels)
    return Sample(
        index,
        tf.gather(boxes, index, batch_dims=boxes.shape.rank - 2),
        tf.gather(batch.boxes, row, batch_dims=1),
        row,
        iou,
        tf.where(valid, label, IGNORED),
    )


def sample_of_many(
    boxes: tf.Tensor, labels: Labels, keys: tf.Tensor, batch: Batch, count: int, positive_share: float
) -> Sample:
    """The same as `sample`, for uniform `keys` only.

    A GPU ranks by sorting, so only the keys above a bar are ranked. Over twice the number needed are expected
    to clear it. The chance of too few, or of too many for `places`, is under 1e-15.
    """
    expected, high = 2 * count + 64, tf.zeros_like(keys, tf.bool)
    for wanted in (labels.label > BACKGROUND, tf.equal(labels.label, BACKGROUND)):
        high |= wanted & (
            keys >= 1 - expected / tf.reduce_sum(tf.cast(wanted, tf.float32), axis=1, keepdims=True)
        )
    so_far = tf.cumsum(tf.cast(high, tf.int64), axis=1)
    places = tf.tile(tf.range(1, 3 * expected + 65, dtype=tf.int64)[None], [keys.shape[0], 1])
    found = places <= so_far[:, -1:]
    rows = tf.where(found, tf.searchsorted(so_far, places, out_type=tf.int64), 0)
    row, iou, label, keys = (tf.gather(x, rows, batch_dims=1) for x in (*labels, keys))
    few = Labels(row, iou, tf.where(found, label, IGNORED))
    chosen = sample(
        tf.gather(boxes, rows, batch_dims=boxes.shape.rank - 2), few, keys, batch, count, positive_share
    )
    return chosen._replace(index=tf.gather(rows, chosen.index, batch_dims=1))


def _top_k(keys: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    values, indices = tf.math.top_k(keys, count)
    return values, tf.cast(indices, tf.int64)

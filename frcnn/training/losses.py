"""The four losses.

Each is a mean over an image's sampled boxes, summed over the images. No image's loss depends on another's,
so a batch can be split over passes and devices without changing its gradient.
"""

from typing import NamedTuple

import tensorflow as tf

from frcnn.data.batches import Batch
from frcnn.model.detector import FirstStage, SecondStage
from frcnn.model.head import DELTA_WEIGHTS
from frcnn.training.targets import Sample, encode


class Losses(NamedTuple):
    rpn_objectness: tf.Tensor
    rpn_box: tf.Tensor
    head_class: tf.Tensor
    head_box: tf.Tensor


def rpn_losses(outputs: FirstStage, sample: Sample, batch: Batch, beta: float) -> tuple[tf.Tensor, tf.Tensor]:
    logits, deltas = (tf.gather(x, sample.index, batch_dims=1) for x in (outputs.logits, outputs.deltas))
    objectness = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(sample.positive, tf.float32), logits)
    truth = tf.gather(batch.boxes, sample.truth, batch_dims=1)
    targets = encode(truth, tf.gather(outputs.anchors, sample.index), sample.positive)
    return _mean(objectness, sample.valid, sample), _mean(
        _smooth_l1(deltas - targets, beta), sample.positive, sample
    )


def head_losses(
    outputs: SecondStage, boxes: tf.Tensor, sample: Sample, batch: Batch, beta: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """`boxes` are the regions that the regression targets are measured from."""
    label, truth = (tf.gather(x, sample.truth, batch_dims=1) for x in (batch.labels, batch.boxes))
    background = outputs.deltas.shape[2]
    wanted = tf.one_hot(tf.where(sample.positive, label, background), background + 1)
    classification = -tf.reduce_sum(wanted * tf.nn.log_softmax(outputs.logits), axis=-1)
    deltas = tf.gather(outputs.deltas, label, batch_dims=2)
    error = deltas - encode(truth, boxes, sample.positive) * DELTA_WEIGHTS
    return _mean(classification, sample.valid, sample), _mean(
        _smooth_l1(error, beta), sample.positive, sample
    )


def _smooth_l1(error: tf.Tensor, beta: float) -> tf.Tensor:
    """Summed over the four coordinates. Quadratic below `beta`; plain L1 when that is 0."""
    error = tf.abs(error)
    if beta > 0:
        error = tf.where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta)
    return tf.reduce_sum(error, axis=-1)


def _mean(losses: tf.Tensor, counted: tf.Tensor, sample: Sample) -> tf.Tensor:
    sampled = tf.reduce_sum(tf.cast(sample.valid, tf.float32), axis=1, keepdims=True)
    return tf.reduce_sum(tf.where(counted, losses, 0.0) / tf.maximum(sampled, 1.0))

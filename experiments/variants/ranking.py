"""Losses that teach the objectness to rank proposals by their quality."""

import tensorflow as tf

from frcnn.method import Forward, Method, Sample, mean_over_sample
from proposal.layer import PaddedProposals
from proposal.tf_boxes import iou


class Worth(Method):
    """The objectness learns what the head makes of a proposal: P(class) x IoU(refined box, truth)."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        proposals, sample, prediction = forward.stages["head"]
        own_class = tf.one_hot(sample.label, prediction.logits.shape[2])
        probability = tf.reduce_sum(tf.nn.softmax(prediction.logits) * own_class, axis=-1)
        worth = tf.stop_gradient(probability * iou(prediction.boxes(sample.label), sample.truth))
        return super().losses(forward) | {"ranking": _ranking(proposals.logits, worth, proposals, sample)}


class Overlap(Method):
    """The control for `Worth`: the objectness learns the proposal's own IoU, which needs no head."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        proposals, sample, _ = forward.stages["head"]
        logits = tf.gather(forward.rpn.logits, tf.maximum(proposals.anchor_index, 0), batch_dims=1)
        return super().losses(forward) | {"ranking": _ranking(logits, sample.iou, proposals, sample)}


def _ranking(logits: tf.Tensor, wanted: tf.Tensor, proposals: PaddedProposals, sample: Sample) -> tf.Tensor:
    """Cross-entropy of the proposals' `logits` with `wanted`, or with 0 for a region of background."""
    each = tf.nn.sigmoid_cross_entropy_with_logits(
        tf.where(sample.positive, wanted, 0.0), sample.pick(logits, 0)
    )
    return mean_over_sample(each, sample, sample.pick(proposals.anchor_index, -1) >= 0)

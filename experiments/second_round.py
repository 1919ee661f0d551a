"""The second round of variants, which the diagnosis of the harm suggested. See protocols/people.md."""

import numpy as np
import tensorflow as tf

from frcnn.experiments.variants import NEAR
from frcnn.method import (
    BACKGROUND,
    Forward,
    Method,
    Prediction,
    Sample,
    ScoredBoxes,
    mean_over_sample,
    smooth_l1,
)
from frcnn.method.losses import head_losses
from frcnn.model.head import DELTA_WEIGHTS
from proposal.boxes import Floats
from proposal.layer import PaddedProposals, RuleContext, exact_rule
from proposal.tf_boxes import encode, iou


def pull(context: RuleContext, d_boxes: Floats, d_logits: Floats) -> tuple[Floats, Floats]:
    """A rule for the class loss: foreground keeps its push, a near miss's is reversed, and the rest go."""
    near_miss = (context.label == BACKGROUND) & (context.iou > NEAR)
    sign = (context.label > BACKGROUND).astype(np.float32) - near_miss
    return exact_rule(context, sign[:, None] * d_boxes, 0 * d_logits)


class TrueUnits(Method):
    """The head's box loss in units of the true box, so that a larger proposal does not lower it."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        _, sample, prediction = forward.stages["head"]
        error = encode(prediction.boxes(sample.label), sample.truth, sample.positive) * DELTA_WEIGHTS
        box = mean_over_sample(smooth_l1(error, self.settings.train.box_loss_beta), sample, sample.positive)
        return super().losses(forward) | {"head_box": box}


class Joint(Method):
    """A class's log-odds are the head's plus the proposal's objectness, in training and in testing.

    So the class loss has a true derivative for the objectness. An added true box has log-odds of 0.
    """

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        proposals, sample, prediction = forward.stages["head"]
        joint = _with_prior(prediction, sample.pick(proposals.logits, 0))
        return super().losses(forward) | {"head_class": head_losses(joint, sample, 0)[0]}

    def detections(
        self, predictions: dict[str, Prediction], proposals: PaddedProposals, size: tf.Tensor
    ) -> ScoredBoxes:
        return super().detections(
            {"head": _with_prior(predictions["head"], proposals.logits)}, proposals, size
        )


def _with_prior(prediction: Prediction, objectness: tf.Tensor) -> Prediction:
    classes, background = prediction.logits[..., :-1], prediction.logits[..., -1:]
    return prediction._replace(logits=tf.concat([classes + objectness[..., None], background], axis=-1))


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

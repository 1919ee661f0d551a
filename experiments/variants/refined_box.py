"""Losses on the refined box, in units of the ground truth's size."""

import tensorflow as tf

from frcnn.method import Forward, Method, mean_over_sample, smooth_l1
from frcnn.model.head import DELTA_WEIGHTS
from proposal.tf_boxes import encode


class LookTwice(Method):
    """The refined box's distance to the truth, in units of the true box's size, trains the proposal."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        _, sample, prediction = forward.stages["head"]
        refined = prediction._replace(deltas=tf.stop_gradient(prediction.deltas)).boxes(sample.label)
        size = tf.tile(sample.truth[..., 2:] - sample.truth[..., :2], [1, 1, 2])
        distance = smooth_l1(tf.math.divide_no_nan(refined - sample.truth, size), 0)
        return super().losses(forward) | {"refined": mean_over_sample(distance, sample, sample.positive)}


class TrueUnits(Method):
    """The head's box loss in units of the true box, so that a larger proposal does not lower it."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        _, sample, prediction = forward.stages["head"]
        error = encode(prediction.boxes(sample.label), sample.truth, sample.positive) * DELTA_WEIGHTS
        box = mean_over_sample(smooth_l1(error, self.settings.train.box_loss_beta), sample, sample.positive)
        return super().losses(forward) | {"head_box": box}

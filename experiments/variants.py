"""Forms of the gradient through proposals, and their control. results/README.md has their scores.

Each adds one loss, which trains the RPN and what lies under it, and never the head. So the head has the same
objective in every arm, and a difference comes from the proposals or from the features that they share.
"""

import tensorflow as tf

from frcnn.method import Forward, Method, Prediction, Pyramid, mean_over_sample, smooth_l1
from proposal.tf_boxes import encode, iou

NEAR = 0.3  # a proposal belongs to the objects that it overlaps by more than this


class Dense(Method):
    """The control: the RPN's own box loss, on the anchors of the sampled foreground proposals."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        sample = forward.stages["head"].sample
        index = sample.pick(forward.proposals.anchor_index, -1)
        counted, index = sample.positive & (index >= 0), tf.maximum(index, 0)
        wanted = encode(sample.truth, tf.gather(forward.rpn.anchors, index), counted)
        error = tf.gather(forward.rpn.deltas, index, batch_dims=1) - wanted
        dense = mean_over_sample(smooth_l1(error, self.settings.train.box_loss_beta), sample, counted)
        return super().losses(forward) | {"dense": dense}


class LookTwice(Method):
    """The refined box's distance to the truth, in units of the true box's size, trains the proposal."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        _, sample, prediction = forward.stages["head"]
        refined = prediction._replace(deltas=tf.stop_gradient(prediction.deltas)).boxes(sample.label)
        size = tf.tile(sample.truth[..., 2:] - sample.truth[..., :2], [1, 1, 2])
        distance = smooth_l1(tf.math.divide_no_nan(refined - sample.truth, size), 0)
        return super().losses(forward) | {"refined": mean_over_sample(distance, sample, sample.positive)}


class Charge(Method):
    """Each object is charged for how badly its own proposals serve it. True boxes are no proposals."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        batch, proposals = forward.batch, forward.proposals
        near, worth = worth_to_objects(self, forward)
        share = tf.nn.softmax(tf.where(near, proposals.logits[:, None], -1e9))
        served = tf.reduce_sum(share * worth, axis=-1)
        charges = tf.where(tf.reduce_any(near, axis=-1), -tf.math.log(served + 1e-6), 0.0)
        objects = tf.reduce_sum(tf.cast(batch.is_object, tf.float32), axis=1, keepdims=True)
        return super().losses(forward) | {"charge": tf.reduce_sum(charges / tf.maximum(objects, 1.0))}


def worth_to_objects(method: Method, forward: Forward) -> tuple[tf.Tensor, tf.Tensor]:
    """Both (B, G, R): whether a proposal is near an object, and P(its class) x IoU(refined box, its box).

    The head looks at every proposal, sampled or not, and its outputs are held fixed.
    """
    batch, features, (boxes, _, _, valid) = forward.batch, forward.rpn.features, forward.proposals
    pyramid = Pyramid(features.maps, lambda regions: method.detector.pool(features, regions))
    logits, deltas = map(tf.stop_gradient, method.predict(pyramid, tf.stop_gradient(boxes), "head"))
    refined, truth = Prediction(boxes, valid, logits, deltas).boxes(), batch.boxes[:, :, None]
    probability = tf.gather(tf.transpose(tf.nn.softmax(logits), [0, 2, 1]), batch.labels, batch_dims=1)
    near = (iou(boxes[:, None], truth) > NEAR) & batch.is_object[..., None] & valid[:, None]
    return near, probability * iou(refined[:, None], truth)

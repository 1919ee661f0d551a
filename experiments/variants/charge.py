"""A loss for each object, which trains the RPN through its proposals, and never the head."""

import tensorflow as tf

from frcnn.method import Forward, Method, Prediction
from frcnn.method.second_stage import Regions, predict
from proposal.tf_boxes import iou

NEAR = 0.3  # a proposal belongs to the objects that it overlaps by more than this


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
    batch = forward.batch
    boxes, _, _, valid = forward.proposals
    seen = predict(method, "head", forward.rpn.features, Regions.at(tf.stop_gradient(boxes), valid))
    logits, deltas = tf.stop_gradient(seen.logits), tf.stop_gradient(seen.deltas)
    refined = Prediction(boxes, valid, logits, deltas).boxes()
    truth = batch.boxes[:, :, None]
    probability = tf.gather(tf.transpose(tf.nn.softmax(logits), [0, 2, 1]), batch.labels, batch_dims=1)
    near = (iou(boxes[:, None], truth) > NEAR) & batch.is_object[..., None] & valid[:, None]
    return near, probability * iou(refined[:, None], truth)

"""Cascade RPN (Vu et al., 2019): a first pass moves the anchors, and the RPN scores and refines them.

The paper aligns the second pass with the moved anchors by an adaptive convolution. Here it is a dilated one.
"""

import keras
import tensorflow as tf

import frcnn
from frcnn.method import RPNOutputs, label_by_iou, smooth_l1
from proposal.tf_boxes import decode, encode


class CascadeRPN(frcnn.Method):
    def build(self):
        model = self.settings.model
        shapes = len(model.anchor_sizes[0]) * len(model.anchor_ratios)
        self.look = keras.layers.Conv2D(model.channels, 3, padding="same", dilation_rate=2, activation="relu")
        self.move = keras.layers.Conv2D(4 * shapes, 1, kernel_initializer="zeros")
        for layer in (self.look, self.move):
            layer.build((None, None, None, model.channels))
            layer.trainable = "rpn" not in self.settings.train.freeze

    def score_anchors(self, features):
        hidden = [self.look(level) for level in features.maps]
        first = tf.concat([tf.reshape(self.move(x), [x.shape[0], -1, 4]) for x in hidden], axis=1)
        bridged = [level + x for level, x in zip(features.maps, hidden, strict=True)]
        logits, deltas = super().score_anchors(features._replace(maps=bridged))
        moved = decode(first, features.anchors)  # (B, A, 4): each image has anchors of its own
        return RPNOutputs(logits, deltas, moved, level_sizes=features.level_sizes, extras={"first": first})

    def losses(self, forward):
        """The usual losses train the second pass. The first learns to move the anchors near an object."""
        batch, anchors = forward.batch, forward.rpn.features.anchors
        labels = label_by_iou(anchors[None], batch, 0.4, keep_closest=True)
        near = labels.label >= 0
        wanted = encode(tf.gather(batch.boxes, labels.match, batch_dims=1), anchors, near)
        errors = tf.where(near, smooth_l1(forward.rpn.extras["first"] - wanted, 0), 0.0)
        counts = tf.maximum(tf.reduce_sum(tf.cast(near, tf.float32), axis=1), 1)
        return super().losses(forward) | {"first_box": tf.reduce_sum(tf.reduce_sum(errors, axis=1) / counts)}

"""What a user might name in a recipe."""

import keras
import numpy as np
import tensorflow as tf

from proposal.layer import exact_rule


def backbone():
    images = x = keras.Input((None, None, 3))
    maps = []
    for _ in range(5):
        x = keras.layers.Conv2D(8, 3, strides=2, padding="same", activation="relu")(x)
        maps.append(x)
    return keras.Model(images, maps[1:])


def backbone_of_wrong_strides():
    images = keras.Input((None, None, 3))
    return keras.Model(images, [keras.layers.Conv2D(8, 3, padding="same")(images) for _ in range(4)])


class _CallsPython(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner = backbone()

    def call(self, images):
        return self.inner(tf.ensure_shape(tf.numpy_function(np.copy, [images], tf.float32), images.shape))


def backbone_that_calls_python():
    return _CallsPython()


def halved_rule(context, d_boxes, d_logits):
    return exact_rule(context, d_boxes / 2, d_logits / 2)


def dead_rule(context, d_boxes, d_logits):
    return None, None


def misshapen_rule(context, d_boxes, d_logits):
    return d_logits, d_boxes

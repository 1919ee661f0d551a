"""A layer in front of a random binarizer learns with straight_through, and not with stop_gradient."""

import keras
import numpy as np
import tensorflow as tf

from proposal.gradients import straight_through

random = tf.random.Generator.from_seed(0)
x = np.random.default_rng(0).normal(size=(512, 2)).astype(np.float32)
labels = np.float32(x[:, :1] > x[:, 1:])


def binarize(p):
    return tf.cast(random.uniform(tf.shape(p)) < p, p.dtype)


def train(binarizer):
    layer = keras.layers.Dense(1, "sigmoid", use_bias=False, kernel_initializer="zeros")
    layer.build(x.shape)
    for _ in range(60):
        with tf.GradientTape() as tape:
            error = tf.reduce_mean((binarizer(layer(x)) - labels) ** 2)
        gradient = tape.gradient(error, layer.kernel)
        if gradient is not None:
            layer.kernel.assign_sub(20 * gradient)
    return f"{error:.0%} of bits wrong, largest weight {np.abs(layer.kernel.numpy()).max():.1f}"


print("straight_through:", train(straight_through(binarize)))
print("stop_gradient:", train(lambda p: tf.stop_gradient(binarize(p))))

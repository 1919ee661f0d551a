"""A step going forward and exp going backward. The usual stop_gradient trick spoils the value."""

import tensorflow as tf

from proposal.gradients import surrogate


def step(x):
    return tf.cast(x > 0, x.dtype)


x = tf.Variable([0.0, 20.0, 100.0])
with tf.GradientTape() as tape:
    y = surrogate(step, tf.exp)(x)
print("surrogate:", y.numpy(), "with gradient", float(tape.gradient(y, x)[0]), "at 0")
print("the trick:", (tf.exp(x) + tf.stop_gradient(step(x) - tf.exp(x))).numpy())

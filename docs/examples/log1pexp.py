"""The gradient of log(1 + exp(x)) at 100 is 1. Autodiff overflows on the way there."""

import tensorflow as tf

from proposal.gradients import custom_gradient


@custom_gradient
def log1pexp(x):
    return tf.math.softplus(x), lambda upstream: upstream * tf.sigmoid(x)


x = tf.Variable(100.0)
with tf.GradientTape(persistent=True) as tape:
    plain = tf.math.log(1 + tf.exp(x))
    value = log1pexp(x)  # the value alone, not (value, grad)
print("autodiff: gradient", float(tape.gradient(plain, x)))
print("custom: value", float(value), "and gradient", float(tape.gradient(value, x)))

try:
    custom_gradient(log1pexp)
except TypeError as error:
    print(error)

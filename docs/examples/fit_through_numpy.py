"""Fit y = 1.5x + 3 as add_one(w * x) + b, with add_one in NumPy: without a rule, with the right one, and with
a widely copied wrong one. Some weight moves in all three, so movement proves nothing."""

import numpy as np
import tensorflow as tf

from proposal.gradients import check_gradient, py_op


def add_one(x):
    return x + 1


def fit(op):
    x = np.linspace(-1, 1, 21, dtype=np.float32)
    w, b = tf.Variable(0.5), tf.Variable(0.0)
    for _ in range(80):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((op(w * x) + b - (1.5 * x + 3)) ** 2)
        for variable, gradient in zip((w, b), tape.gradient(loss, (w, b)), strict=True):
            if gradient is not None:
                variable.assign_sub(0.2 * gradient)
    return float(w), float(b)


def verdict(op):
    try:
        check_gradient(op, np.float32([0.5, -2.0]))
    except AssertionError:
        return "rejected"
    return "accepted"


rules = {
    "no rule": None,
    "upstream": lambda inputs, outputs, upstream: upstream,
    "the input": lambda inputs, outputs, upstream: inputs,
}
for name, rule in rules.items():
    op = py_op(add_one, tf.float32, rule)
    w, b = fit(op)
    print(f"{name}: w = {w:.2f}, b = {b:.2f}, {verdict(op)}")

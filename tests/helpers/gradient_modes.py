"""The ways in which TensorFlow takes a gradient. Each returns (value, gradients of its sum) in NumPy."""

import numpy as np
import pytest
import tensorflow as tf

# A graph changes the type of an error, but keeps its message.
ERRORS = (TypeError, ValueError, tf.errors.InvalidArgumentError)


def _taped(fn, *inputs):
    with tf.GradientTape() as tape:
        tape.watch([x for x in inputs if x.dtype.is_floating])
        value = fn(*inputs)
    return value, tape.gradient(value, list(inputs))


def _numpy(result):
    return tf.nest.map_structure(lambda x: x if x is None else tf.convert_to_tensor(x).numpy(), result)


def _unknown_shapes(fn, inputs):
    signature = [tf.TensorSpec([None] * x.shape.rank, x.dtype) for x in inputs]
    return tf.function(fn, input_signature=signature, autograph=False)


def eager(fn, *inputs):
    return _numpy(_taped(fn, *map(tf.constant, inputs)))


def tape_in_function(fn, *inputs):
    inputs = [tf.constant(x) for x in inputs]
    return _numpy(_unknown_shapes(lambda *xs: _taped(fn, *xs), inputs)(*inputs))


def tape_around_function(fn, *inputs):
    inputs = [tf.constant(x) for x in inputs]
    return _numpy(_taped(_unknown_shapes(lambda *xs: fn(*xs), inputs), *inputs))


def v1_graph(fn, *inputs):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = [tf.constant(x) for x in inputs]
        value = fn(*inputs)
        gradients = [g if g is None else tf.convert_to_tensor(g) for g in tf.gradients(value, inputs)]
        return session.run(value), [g if g is None else np.asarray(session.run(g)) for g in gradients]


every_mode = pytest.mark.parametrize("run", [eager, tape_in_function, tape_around_function, v1_graph])

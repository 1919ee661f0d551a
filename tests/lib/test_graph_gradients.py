"""A traced gradient rule must not keep its graph, and the weights in it, for the life of the process."""

import gc
import weakref

import pytest
import tensorflow as tf

from proposal import gradients
from proposal.graph_gradients import graph_scoped_gradient


@graph_scoped_gradient
def square(x):
    return x * x, lambda upstream: upstream * 5 * x  # not the true derivative, so that it shows


@gradients.custom_gradient
def square_by_the_tools(x):
    return x * x, lambda upstream: upstream * 5 * x


@pytest.mark.parametrize("fn", [square, square_by_the_tools])
def test_the_rule_lives_as_long_as_its_graph(fn):
    inner = tf.function(lambda x: tf.cond(x > 0, lambda: fn(tf.identity(x)), lambda: x))
    x = tf.constant(3.0)
    inner(x)
    gc.collect()
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = inner(x)
    assert tape.gradient(y, x) == 15


def trained_once(fn):
    weight = tf.Variable(3.0)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = fn(weight * 1)
        return tape.gradient(loss, weight)

    assert step() == 15
    return weakref.ref(step.get_concrete_function().graph), weakref.ref(weight.handle)


KEPT_BY_TENSORFLOW = pytest.mark.xfail(
    tf.__version__.startswith("2.21."), reason="its own wrapper holds the outputs", strict=True
)


@pytest.mark.parametrize("fn", [pytest.param(square, marks=KEPT_BY_TENSORFLOW), square_by_the_tools])
def test_the_graph_and_its_weights_are_freed(fn):
    graph, weight = trained_once(fn)
    gc.collect()
    gc.collect()  # TensorFlow breaks a graph's cycles when the first pass has freed its function
    assert graph() is None
    assert weight() is None

"""Custom gradients that are freed with their graph.

TensorFlow registers each traced gradient function for good. The function holds its graph, and the graph the
model's weights, so a process that trains many models would keep them all.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def owned_by_graph(gradient: Callable) -> Callable:
    """A stand-in to register for `gradient`, which itself then lives only as long as the current graph."""
    if tf.executing_eagerly():
        return gradient
    # Not in a collection, which a function's graph shares with the graph around it.
    graph = tf.compat.v1.get_default_graph()
    graph.owned_gradients = [*getattr(graph, "owned_gradients", []), gradient]
    weak = weakref.proxy(gradient)
    return lambda *upstream: weak(*upstream)


def graph_scoped_gradient(fn: Callable) -> Callable:
    """`tf.custom_gradient` for a function that reads no variables, freed with the graph that traces it."""

    @functools.wraps(fn)
    def forward(*inputs: Any) -> tuple[Any, Callable]:
        outputs, gradient = fn(*inputs)
        return outputs, owned_by_graph(gradient)

    return tf.custom_gradient(forward)

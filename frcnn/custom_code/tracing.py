"""Graphs whose errors point at the Python that caused them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

# What TensorFlow makes of an exception in a PyFunc, or of an op that is given bad values.
_OF_THE_CODE = (
    tf.errors.InvalidArgumentError,
    tf.errors.OutOfRangeError,
    tf.errors.UnimplementedError,
    tf.errors.UnknownError,
)


def run_or_explain(graph: Callable[[], Any], eagerly: Callable[[], Any]) -> Any:
    """Call `graph`. Its errors keep only the text of their cause, so `eagerly` then raises the original."""
    try:
        return graph()
    except _OF_THE_CODE as error:
        failure = error
    eagerly()
    raise failure

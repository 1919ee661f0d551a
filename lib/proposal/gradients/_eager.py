"""Eager execution for the tools that need values, wherever they are called."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import tensorflow as tf

_Result = TypeVar("_Result")


def run_eagerly(fn: Callable[..., _Result], *arguments: Any) -> _Result:
    """Call `fn` eagerly, even while a graph is being built."""
    if tf.executing_eagerly():
        return fn(*arguments)
    # A new thread starts outside all graphs and tapes. `tf.init_scope` would do, but it switches tapes off.
    with ThreadPoolExecutor(1) as thread:
        if not thread.submit(tf.executing_eagerly).result():
            raise RuntimeError("This needs eager execution, which has been disabled for the whole process.")
        return thread.submit(fn, *arguments).result()

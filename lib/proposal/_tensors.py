"""What every wrapper with a rule must do: name itself, take its inputs, and vet the gradients."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def is_differentiable(dtype: tf.DType) -> bool:
    return dtype.is_floating or dtype.is_complex


def name_of(fn: Callable) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def named_after(fn: Callable, wrapper: Callable) -> Callable:
    # Not `functools.wraps`: `tf.function` would read the signature of `fn`, and pass its defaults on.
    wrapper.__name__, wrapper.__doc__ = name_of(fn), fn.__doc__
    return wrapper


def as_input(value: Any) -> tf.Tensor:
    """`value` as a tensor of the current graph, which a gradient function may then read.

    Inside a branch of `tf.cond`, one that reads a tensor from outside the branch trips an assertion.
    """
    return tf.identity(tf.convert_to_tensor(value))


def dense(gradient: tf.Tensor | tf.IndexedSlices | None, like: tf.Tensor) -> tf.Tensor:
    """A gather sends back IndexedSlices, and an unused or integer output may get None."""
    if gradient is None:
        return tf.zeros_like(like)
    if isinstance(gradient, tf.IndexedSlices):
        # As `tf.convert_to_tensor` does, but without its warning about memory.
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, tf.shape(like)[0])
    return gradient


def shaped_like(tensor: tf.Tensor, like: tf.Tensor, problem: str) -> tf.Tensor:
    """`tensor`, if it has the shape of `like`. What tracing leaves unknown is checked at run time."""
    if not tensor.shape.is_compatible_with(like.shape):
        raise ValueError(f"{problem}: expected shape {like.shape}, but got {tensor.shape}.")
    if tensor.shape.is_fully_defined() and like.shape.is_fully_defined():
        return tensor
    expected, found = tf.shape(like), tf.shape(tensor)
    # Unlike `tf.equal`, this does not broadcast one rank to another.
    same = tf.equal(tf.size(expected), tf.size(found)) & tf.reduce_all(
        tf.raw_ops.Equal(x=expected, y=found, incompatible_shape_error=False)
    )
    with tf.control_dependencies(
        [tf.Assert(same, [f"{problem}: expected shape", expected, "but got", found], 8)]
    ):
        checked = tf.identity(tensor)
    checked.set_shape(like.shape)
    return checked

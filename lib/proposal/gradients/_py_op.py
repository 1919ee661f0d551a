"""A NumPy function as a TensorFlow op, with a NumPy gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from proposal._tensors import as_input, dense, is_differentiable, name_of, named_after

_Arrays = tuple[np.ndarray, ...]
_Grad = Callable[[_Arrays, _Arrays, _Arrays], Any]


def py_op(fn: Callable, Tout: Any, grad: _Grad | None = None) -> Callable:
    """Turn a function on NumPy arrays into one on tensors.

    Args:
        fn: Takes one array per input and returns one per output. It gets copies and its results are copied,
            so it may edit its arguments and reuse its buffers.
        Tout: The output's dtype, or a `tf.TensorSpec` to declare its shape too. A list or tuple of them
            declares several outputs, and the op then returns a tuple.
        grad: `grad(inputs, outputs, upstream)`, each a tuple of arrays, returns for each input an array of
            its dtype and shape, or None for zeros. `upstream` is dense, and zero for integer and unused
            outputs. Integer inputs get no gradient. Without `grad`, every gradient is `None`.

    What `fn` and `grad` return is checked against what was declared, and never cast. In a graph, TensorFlow
    reports the `TypeError` or `ValueError` as `tf.errors.InvalidArgumentError`, with the same message.
    """
    if not callable(fn) or not (grad is None or callable(grad)):
        raise TypeError(f"py_op(fn, Tout, grad) needs functions as fn and grad, but got {fn!r} and {grad!r}.")
    several = isinstance(Tout, list | tuple)
    specs = [
        t if isinstance(t, tf.TensorSpec) else tf.TensorSpec(None, t) for t in (Tout if several else [Tout])
    ]
    if not specs:
        raise ValueError("Tout must declare at least one output.")

    def forward(*arrays: np.ndarray) -> list[np.ndarray]:
        results = _one_each(fn(*map(np.array, arrays)), len(specs), name_of(fn), "output")
        return [_checked(x, specs[i], f"Output {i} of {name_of(fn)}") for i, x in enumerate(results)]

    @tf.custom_gradient
    def differentiable(*inputs: tf.Tensor) -> tuple[list[tf.Tensor], Callable]:
        assert grad is not None
        outputs = _call(forward, inputs, specs)
        return outputs, lambda *upstream: _gradients(grad, name_of(fn), inputs, outputs, upstream)

    @tf.autograph.experimental.do_not_convert
    def op(*arguments: Any) -> tf.Tensor | tuple[tf.Tensor, ...]:
        inputs = [as_input(x) for x in arguments]
        outputs = _call(forward, inputs, specs) if grad is None else differentiable(*inputs)
        return tuple(outputs) if several else outputs[0]

    return named_after(fn, op)


def _call(fn: Callable, inputs: Sequence[tf.Tensor], specs: Sequence[tf.TensorSpec]) -> list[tf.Tensor]:
    # Run eagerly, `numpy_function` unwraps a list of one.
    outputs = tf.nest.flatten(tf.numpy_function(fn, list(inputs), [spec.dtype for spec in specs]))
    for output, spec in zip(outputs, specs, strict=True):
        output.set_shape(spec.shape)
    return outputs


def _gradients(
    grad: _Grad, name: str, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor], upstream: Sequence[Any]
) -> list[tf.Tensor | None]:
    """One gradient per input, computed by `grad` in a PyFunc of its own."""
    wanted = [i for i, x in enumerate(inputs) if is_differentiable(x.dtype)]
    if not wanted:
        return [None] * len(inputs)
    first_output, first_upstream = len(inputs), len(inputs) + len(outputs)

    def backward(*arrays: np.ndarray) -> list[np.ndarray]:
        copies = tuple(map(np.array, arrays))
        returned = grad(copies[:first_output], copies[first_output:first_upstream], copies[first_upstream:])
        results = _one_each(returned, first_output, f"The rule of {name}", "input")
        return [
            np.zeros_like(arrays[i])
            if results[i] is None
            else _checked(
                results[i],
                tf.TensorSpec(np.shape(arrays[i]), arrays[i].dtype),
                f"The gradient for input {i} of {name}",
            )
            for i in wanted
        ]

    upstream = [
        dense(u, y) if is_differentiable(y.dtype) else tf.zeros_like(y)
        for u, y in zip(upstream, outputs, strict=True)
    ]
    specs = [tf.TensorSpec(inputs[i].shape, inputs[i].dtype) for i in wanted]
    found = dict(zip(wanted, _call(backward, [*inputs, *outputs, *upstream], specs), strict=True))
    return [found.get(i) for i in range(len(inputs))]


def _one_each(returned: Any, count: int, who: str, unit: str) -> Sequence[Any]:
    values = returned if isinstance(returned, list | tuple) else [returned]
    if len(values) != count:
        came = (
            f"{len(values)} values" if values is returned else f"1 value, of type {type(returned).__name__}"
        )
        raise ValueError(f"{who} must return one array per {unit}: {count} declared, but it returned {came}.")
    return values


def _checked(value: Any, spec: tf.TensorSpec, what: str) -> np.ndarray:
    """A copy of `value`, if it is the array that `spec` declares."""
    declared = spec.dtype.name + ("" if spec.shape.rank is None else f" of shape {spec.shape}")
    if type(value) in (bool, int, float, complex, bytes):  # These have no width of their own.
        fits = np.can_cast(type(value), spec.dtype.as_numpy_dtype, "same_kind")
        value = np.array(value, spec.dtype.as_numpy_dtype if fits else None)
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(
            f"{what} must be a NumPy array, declared {declared}, but {type(value).__name__} came."
        )
    message = f"{what} was declared {declared}, but {value.dtype} of shape {value.shape} came."
    if not (
        value.dtype.kind in "OSU" if spec.dtype == tf.string else value.dtype == spec.dtype.as_numpy_dtype
    ):
        raise TypeError(message)
    if not spec.shape.is_compatible_with(value.shape):
        raise ValueError(message)
    return np.array(value)

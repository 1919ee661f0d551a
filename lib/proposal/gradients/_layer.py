"""`py_op` as a Keras layer."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from proposal.gradients import _saving
from proposal.gradients._eager import run_eagerly
from proposal.gradients._numpy_op import Grad, NumpyOp

# What stands in for an unknown size in each of two trials: on the first axis, and on the others.
_TRIALS = ((2, 16), (3, 48))


@keras.saving.register_keras_serializable("proposal")
class PyOp(keras.layers.Layer):
    """A NumPy function with a gradient rule, as a layer. Call it on a tensor, or on a list of them.

    Args:
        fn: As for `py_op`.
        Tout: As for `py_op`. Where it gives no shape, the layer finds that by calling `fn` on made-up
            arrays, each time that a model is built or traced.
        grad: As for `py_op`.
        arguments: Constant keyword arguments. `fn` gets them all, and `grad` those that it has parameters
            for. So it is with those given in a call, and with `training` if `fn` names it.
        kwargs: Those of any layer. Inputs are cast only if `dtype` is given.

    Examples:
        >>> sine = gradients.PyOp(np.sin, "float32", "finite_differences")
        >>> keras.Sequential([keras.Input((3,)), sine]).output_shape
        (None, 3)
    """

    def __init__(
        self,
        fn: Callable,
        Tout: Any,
        grad: Grad = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": kwargs.get("dtype") is not None, **kwargs})
        self.supports_jit = False  # XLA refuses a PyFunc, and Keras would turn it on where there is a GPU.
        # One opaque record, since a layer wraps the lists and tuples among its attributes in proxies.
        self._op = NumpyOp.declare(fn, Tout, grad).given(arguments or {})

    def call(self, inputs: Any, *more: Any, training: bool | None = None, **constants: Any) -> Any:
        op, tensors = self._given(training, constants), tf.nest.flatten([inputs, more])
        if not tf.executing_eagerly() and all(x.shape.rank is not None for x in tensors):
            op = with_shapes(op, tensors)
        return op.apply(tensors)

    def compute_output_spec(
        self, inputs: Any, *more: Any, training: bool | None = None, **constants: Any
    ) -> Any:
        op = with_shapes(self._given(training, constants), tf.nest.flatten([inputs, more]))
        return op.packed([keras.KerasTensor(tuple(spec.shape), spec.dtype.name) for spec in op.specs])

    def compute_output_shape(self, input_shape: Any) -> Any:
        dtype = self.compute_dtype if self.autocast else self._op.specs[0].dtype.name
        inputs = keras.tree.map_shape_structure(lambda shape: keras.KerasTensor(shape, dtype), input_shape)
        return keras.tree.map_structure(lambda y: y.shape, self.compute_output_spec(inputs))

    def _given(self, training: bool | None, constants: dict[str, Any]) -> NumpyOp:
        with contextlib.suppress(ValueError):  # Compiled functions may have no signature.
            if "training" in inspect.signature(self._op.fn).parameters:
                constants = {**constants, "training": bool(training)}
        return self._op.given(constants)

    def get_config(self) -> dict[str, Any]:
        op = self._op
        outputs = [
            {"shape": None if spec.shape.rank is None else spec.shape.as_list(), "dtype": spec.dtype.name}
            for spec in op.specs
        ]
        return super().get_config() | {
            "fn": _saving.dump_function(op.fn),
            "Tout": outputs if op.several else outputs[0],
            "grad": _saving.dump_function(op.grad) if callable(op.grad) else op.grad,
            "arguments": _saving.dump_constant(dict(op.constants)),
            "autocast": self.autocast,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PyOp":
        outputs, grad = config["Tout"], config["grad"]
        loaded = {
            "fn": _saving.load_function(config["fn"]),
            "Tout": tf.TensorSpec(**outputs)
            if isinstance(outputs, dict)
            else [tf.TensorSpec(**output) for output in outputs],
            "grad": _saving.load_function(grad) if isinstance(grad, dict) else grad,
            "arguments": _saving.load_constant(config["arguments"]),
        }
        return cls(**config | loaded)


def with_shapes(op: NumpyOp, inputs: Sequence[Any]) -> NumpyOp:
    """`op`, with a shape for every output. A size that differs between the trials stays unknown."""
    if all(spec.shape.rank is not None for spec in op.specs):
        return op
    random = np.random.default_rng(0)
    shapes = []
    for sizes in _TRIALS:
        arrays = [_made_up(x, sizes, random) for x in inputs]
        try:
            shapes.append([tf.TensorShape(y.shape) for y in run_eagerly(_quietly, op, arrays)])
        except Exception as error:  # The user's function may refuse made-up arrays in any way.
            raise ValueError(
                f"To find the shape of its output, {op.name} was tried on made-up arrays of shapes "
                f"{[x.shape for x in arrays]}, which raised {type(error).__name__}: {error}\n"
                "If it needs real data, declare the shape, as in Tout=tf.TensorSpec([None, 4], tf.float32)."
            ) from error
    # Values of both signs show up a size that depends on them, if the function takes such values.
    with contextlib.suppress(Exception):
        signed = [4 * x - 2 if x.dtype.kind == "f" and x.ndim else x for x in arrays]
        shapes.append([tf.TensorShape(y.shape) for y in run_eagerly(_quietly, op, signed)])
    specs = tuple(
        tf.TensorSpec(reduce(tf.TensorShape.most_specific_compatible_shape, tried), spec.dtype)
        if spec.shape.rank is None
        else spec
        for spec, *tried in zip(op.specs, *shapes, strict=True)
    )
    return dataclasses.replace(op, specs=specs, guessed=True)


def _quietly(op: NumpyOp, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        return op.forward(*arrays)


def _made_up(like: Any, sizes: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Floats in (0, 1) lie in most domains, and the integer 0 is an index into anything."""
    # An integer constant may set a shape, as the k of a top-k does.
    if tf.is_tensor(like) and (known := tf.get_static_value(like)) is not None:
        return np.asarray(known)
    shape = [sizes[axis > 0] if size is None else size for axis, size in enumerate(like.shape)]
    dtype = tf.as_dtype(like.dtype)
    if dtype == tf.string:
        return np.full(shape, b"", object)
    values = random.uniform(0.1, 0.9, shape) if dtype.is_floating or dtype.is_complex else np.zeros(shape)
    return np.asarray(values).astype(dtype.as_numpy_dtype)

"""A NumPy function as a TensorFlow op, with a NumPy gradient: what `py_op` and `PyOp` share."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from proposal._tensors import as_input, is_differentiable, name_of
from proposal.gradients import _internals
from proposal.gradients._finite_differences import finite_differences
from proposal.gradients._rule import Tensors, attach, refusal

Grad = Callable[..., Any] | Literal["finite_differences"] | None


@dataclasses.dataclass(frozen=True)
class NumpyOp:
    fn: Callable
    specs: tuple[tf.TensorSpec, ...]
    several: bool  # whether a call returns a tuple
    grad: Grad
    constants: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    guessed: bool = False  # whether shapes in `specs` come from trials, not from the user

    @classmethod
    def declare(cls, fn: Callable, Tout: Any, grad: Grad) -> "NumpyOp":
        if not callable(fn) or not (grad is None or callable(grad) or grad == "finite_differences"):
            raise TypeError(
                'py_op(fn, Tout, grad) needs functions as fn and grad, or grad="finite_differences", '
                f"but got {fn!r} and {grad!r}."
            )
        several = isinstance(Tout, list | tuple)
        declared = Tout if several else [Tout]
        if not declared:
            raise ValueError("Tout must declare at least one output.")
        specs = tuple(t if isinstance(t, tf.TensorSpec) else tf.TensorSpec(None, t) for t in declared)
        return cls(fn, specs, several, grad)

    @property
    def name(self) -> str:
        return name_of(self.fn)

    def given(self, constants: Mapping[str, Any]) -> "NumpyOp":
        """The same op, with more keyword arguments."""
        for key, value in constants.items():
            if any(map(_is_tensor, tf.nest.flatten(value))):
                raise TypeError(
                    f"The keyword argument {key} of {self.name} holds a tensor, which would get no gradient. "
                    "Pass tensors by position, and give a PyOp its constant arrays in `arguments`."
                )
        return dataclasses.replace(self, constants={**self.constants, **constants})

    def packed(self, outputs: Sequence[Any]) -> Any:
        return tuple(outputs) if self.several else outputs[0]

    @tf.autograph.experimental.do_not_convert
    def apply(self, arguments: Sequence[Any]) -> tf.Tensor | tuple[tf.Tensor, ...]:
        inputs = [as_input(x) for x in arguments]
        _internals.forbid_saving(
            f"A SavedModel cannot carry the NumPy function {self.name}. Save a Keras model as .keras, "
            "or write the function in TensorFlow ops."
        )
        outputs = _call(self.forward, inputs, self.specs)
        return self.packed(outputs if self.grad is None else attach(self._gradients, inputs, outputs))

    def forward(self, *arrays: np.ndarray) -> list[np.ndarray]:
        returned = self.fn(*map(np.array, arrays), **self.constants)
        results = _one_each(returned, len(self.specs), self.name, "output")
        try:
            return [_checked(x, self.specs[i], f"Output {i} of {self.name}") for i, x in enumerate(results)]
        except ValueError as error:
            if not self.guessed:
                raise
            raise ValueError(
                f"{error} PyOp took that shape from trials on made-up arrays. "
                "Give Tout as a tf.TensorSpec, with None for each size that varies."
            ) from None

    def _gradients(self, inputs: Tensors, outputs: Tensors, upstream: Tensors) -> list[tf.Tensor | None]:
        """One gradient per input, computed by `grad` in a PyFunc of its own."""
        wanted = [i for i, x in enumerate(inputs) if is_differentiable(x.dtype)]
        if not wanted:
            return [None] * len(inputs)
        first_output, first_upstream = len(inputs), len(inputs) + len(outputs)

        def backward(*arrays: np.ndarray) -> list[np.ndarray]:
            copies = tuple(map(np.array, arrays))
            groups = copies[:first_output], copies[first_output:first_upstream], copies[first_upstream:]
            results = _one_each(self._rule(*groups), first_output, f"The rule of {self.name}", "input")
            return [
                np.zeros_like(arrays[i])
                if results[i] is None
                else _checked(
                    results[i],
                    tf.TensorSpec(np.shape(arrays[i]), arrays[i].dtype),
                    f"The gradient for input {i} of {self.name}",
                )
                for i in wanted
            ]

        specs = [tf.TensorSpec(inputs[i].shape, inputs[i].dtype) for i in wanted]
        gradients = _call(backward, [*inputs, *outputs, *upstream], specs)
        # Left bare, they would count as constants, and a second derivative would lack this op's share.
        no_further = refusal(
            f"The rule of {self.name} is NumPy code, so it gives neither a second derivative nor forward "
            "mode. For those, write the rule in TensorFlow ops, with custom_gradient or surrogate."
        )
        found = dict(zip(wanted, attach(no_further, [*inputs, *upstream], gradients), strict=True))
        return [found.get(i) for i in range(len(inputs))]

    def _rule(self, *groups: tuple[np.ndarray, ...]) -> Any:
        if not callable(self.grad):
            return finite_differences(self.forward, self.name, *groups)
        if not self.constants:
            return self.grad(*groups)
        parameters = inspect.signature(self.grad).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return self.grad(*groups, **{k: v for k, v in self.constants.items() if takes_all or k in parameters})


def _is_tensor(value: Any) -> bool:
    return tf.is_tensor(value) or isinstance(value, keras.KerasTensor | keras.Variable)


def _call(fn: Callable, inputs: Tensors, specs: Sequence[tf.TensorSpec]) -> list[tf.Tensor]:
    # Run eagerly, `numpy_function` unwraps a list of one.
    outputs = tf.nest.flatten(tf.numpy_function(fn, list(inputs), [spec.dtype for spec in specs]))
    for output, spec in zip(outputs, specs, strict=True):
        output.set_shape(spec.shape)
    return outputs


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

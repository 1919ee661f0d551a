"""The value of one function with the gradient of another."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from proposal._tensors import is_differentiable, name_of, named_after, shaped_like
from proposal.gradients import _saving
from proposal.gradients._rule import Tensors, attach


def surrogate(forward: Callable, backward: Callable) -> Callable:
    """A function with the value of `forward`, to the bit, and the gradient of `backward`.

    Both get the same arguments, and return tensors of the same shapes. Variables that `backward` reads get
    its gradient; those that only `forward` reads get none. Unlike `g + tf.stop_gradient(f - g)`, this does
    not round, and an infinite `g` leaves the value alone.

    Examples:
        >>> float(gradients.surrogate(tf.sign, tf.tanh)(tf.constant(0.3)))
        1.0
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        value, sources = forward(*args, **kwargs), tf.nest.flatten(backward(*args, **kwargs))
        if len(sources) != len(tf.nest.flatten(value)):
            raise ValueError(
                f"{name_of(forward)} returned {len(tf.nest.flatten(value))} tensors, "
                f"but its surrogate {name_of(backward)} returned {len(sources)}."
            )
        return _redirect(value, sources, name_of(forward), f"its surrogate {name_of(backward)}")

    return named_after(forward, call)


def straight_through(fn: Callable) -> Callable:
    """A function with the value of `fn`, whose gradient is that of the identity.

    The gradient of the first output goes unchanged to the first tensor argument, which must have its shape;
    likewise the second, and so on. Further arguments, and variables that `fn` reads, get none.
    Called on Keras's symbolic tensors, it adds a layer to the model.

    Examples:
        >>> float(gradients.straight_through(tf.round)(tf.constant(0.3)))
        0.0
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = tf.nest.flatten([args, list(kwargs.values())])
        if any(isinstance(x, keras.KerasTensor) for x in arguments):
            return StraightThrough(fn)(*args, **kwargs)
        value = fn(*args, **kwargs)
        sources = [x for x in arguments if tf.is_tensor(x) or isinstance(x, np.ndarray)]
        return _redirect(value, sources, name_of(fn), "the argument that gets its gradient")

    return named_after(fn, call)


@keras.saving.register_keras_serializable("proposal")
class StraightThrough(keras.layers.Layer):
    def __init__(self, fn: Callable, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.supports_jit = False  # `fn` may be a PyFunc, which XLA refuses
        self._allow_non_tensor_positional_args = True
        self.fn = fn

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return straight_through(self.fn)(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "fn": _saving.dump_function(self.fn)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "StraightThrough":
        return cls(_saving.load_function(config["fn"]), name=config["name"])


@tf.autograph.experimental.do_not_convert
def _redirect(value: Any, sources: Sequence[Any], name: str, source_name: str) -> Any:
    """`value`, with the gradient of each float tensor in it handed to the source in the same place."""
    outputs = [tf.convert_to_tensor(x) for x in tf.nest.flatten(value)]
    if not any(is_differentiable(x.dtype) for x in outputs):
        dtypes = ", ".join(x.dtype.name for x in outputs)
        raise TypeError(
            f"{name} returned {dtypes}, which cannot carry a gradient. Cast the result to a float."
        )
    for i, output in enumerate(outputs):
        if not is_differentiable(output.dtype):
            continue
        if i >= len(sources):
            outputs[i] = tf.stop_gradient(output)
            continue
        source = tf.cast(tf.convert_to_tensor(sources[i]), output.dtype)
        problem = f"Output {i} of {name} must have the shape of {source_name}"
        (outputs[i],) = attach(_hand_on, [source], [shaped_like(output, source, problem)])
    return tf.nest.pack_sequence_as(value, outputs)


def _hand_on(sources: Tensors, values: Tensors, upstream: Tensors) -> Tensors:
    return upstream

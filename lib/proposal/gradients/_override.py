"""The `RegisterGradient` and `gradient_override_map` recipe, for `tf.compat.v1` graphs."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from proposal.gradients import _internals

# `stateful=False` makes the second, which a map keyed by the first would miss.
_PY_FUNCS = ("PyFunc", "PyFuncStateless")
_ADVICE = "Use py_op, surrogate or custom_gradient, which work everywhere."


@contextlib.contextmanager
def override_gradient(op_type: str, grad: Callable) -> Iterator[None]:
    """Give the ops of `op_type` that are built in this block the gradient `grad(op, *upstream)`.

    `grad` is written in TensorFlow ops, and returns one tensor or None per input of `op`. "PyFunc" and
    "PyFuncStateless" each stand for both.

    Only `tf.gradients` obeys an override, so this raises `RuntimeError` wherever TensorFlow would ignore it:
    eagerly, for an op that a tape records, for an op in a nested function or branch, and when the block
    builds no such op.

    Examples:
        >>> with tf.Graph().as_default(), gradients.override_gradient("Round", lambda op, upstream: upstream):
        ...     rounded = tf.round(tf.constant(0.3))
    """
    if not hasattr(tf.raw_ops, op_type):
        raise ValueError(
            f"{op_type!r} is not a type of op. They are named as in tf.raw_ops, like 'Identity'."
        )
    if not callable(grad):
        raise TypeError(f"grad must be a function grad(op, *upstream), not {type(grad).__name__}.")
    if tf.executing_eagerly():
        raise RuntimeError(f"TensorFlow ignores gradient overrides in eager execution. {_ADVICE}")
    own_graph = tf.compat.v1.get_default_graph()
    op_types = _PY_FUNCS if op_type in _PY_FUNCS else (op_type,)
    name = f"Override_{uuid.uuid4().hex}"  # The registry is global, and refuses a name twice.
    built = False

    def watch(new_type: str, inputs: Sequence[tf.Tensor], *_: Any, graph: Any = None, **__: Any) -> None:
        nonlocal built
        if tf.compat.as_str(new_type) not in op_types or graph is None:
            return
        if graph is own_graph:
            built = True
            if _internals.on_a_tape(inputs):
                raise RuntimeError(
                    f"A GradientTape ignores gradient overrides; tf.gradients does not. {_ADVICE}"
                )
        elif graph.building_function and not _internals.overrides_gradients(graph):
            raise RuntimeError(
                f"TensorFlow ignores the override for a {op_type} in a nested function, branch or loop. "
                "Move the `with` block inside it."
            )

    @tf.RegisterGradient(name)
    def dense_grad(op: tf.Operation, *upstream: Any) -> Any:
        return grad(op, *(u if u is None else tf.convert_to_tensor(u) for u in upstream))

    with _internals.watching_ops(watch), own_graph.gradient_override_map(dict.fromkeys(op_types, name)):
        yield
    if not built:
        raise RuntimeError(
            f"No {op_type} op was built inside the block, so TensorFlow would ignore the override. "
            "It applies when an op is built, not when its gradient is taken."
        )

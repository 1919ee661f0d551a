"""Questions about a single op of a traced graph: what it calls, who wrote it, and what its gradient skips.

TensorFlow has no public way to ask most of them, so `explain` uses its internals, in this file only.
"""

import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import script_ops

from proposal._tensors import is_differentiable

_LIBRARIES = (Path(tf.__file__).parent, Path(keras.__file__).parent, Path(__file__).parents[1])
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_REASONS = {
    "PyFunc": "TensorFlow cannot differentiate NumPy code; give it a rule",
    "PyFuncStateless": "TensorFlow cannot differentiate NumPy code; give it a rule",
    "StopGradient": "tf.stop_gradient",
}


def carries_gradient(dtype: tf.DType) -> bool:
    """Besides numbers, variable handles do, and so do the tensor lists of loops."""
    return is_differentiable(dtype) or dtype in (tf.resource, tf.variant)


def custom_gradient_name(op: tf.Operation) -> bytes | None:
    try:
        return op.get_attr("_gradient_op_type")
    except ValueError:
        return None


def called_graphs(op: tf.Operation, *attributes: str) -> list[Any]:
    """The graphs of the functions that these attributes of `op` name, as they were traced."""
    functions = tf.nest.flatten([op.get_attr(attribute) for attribute in attributes])
    return [op.graph._get_function(function.name).graph for function in functions]


def users_line(frames: Iterable[Any]) -> tuple[str, int] | None:
    """The innermost frame that is outside TensorFlow, Keras, this package and the standard library."""
    for frame in reversed(list(frames)):
        path = Path(frame.filename)
        standard = path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts
        generated = path.name.startswith(("__autograph_generated", "<frozen"))
        if not (standard or generated or any(path.is_relative_to(root) for root in _LIBRARIES)):
            return frame.filename, frame.lineno
    return None


def blocked_inputs(op: tf.Operation) -> list[str | None]:
    """For each input, why `op` gives it no gradient, or None if it does.

    The registry cannot say: Round, for one, has a gradient function, which returns None. So the function is
    called, as `tf.gradients` would call it, but in a scratch graph that leaves the user's own unchanged.
    """
    try:
        gradient_function = ops.get_gradient_function(op)
    except LookupError:
        return ["no gradient is registered for it, so TensorFlow raises"] * len(op.inputs)
    custom = custom_gradient_name(op) is not None
    reason = "a custom gradient leaves it out" if custom else _REASONS.get(op.type, "it has no gradient")
    if gradient_function is None:
        return [reason] * len(op.inputs)
    with op.graph.as_default(), tf.__internal__.FuncGraph("probe").as_default():
        upstream = [tf.identity(y) if carries_gradient(y.dtype) else None for y in op.outputs]
        gradients = tf.nest.flatten(gradient_function(op, *upstream))
    return [reason if gradient is None else None for gradient in gradients]


def false_zeros(function: Any, py_functions: Sequence[tf.Operation]) -> dict[tf.Operation, list[bool]]:
    """For each `tf.py_function` that runs in `function`, which inputs its body cuts off from its outputs.

    Its gradient turns those into 0.0, so only the tape that it keeps for itself knows them from true zeros.
    """
    tokens = {op: op.get_attr("token") for op in py_functions}
    for token in tokens.values():
        script_ops._py_funcs.get(token.decode()).set_support_graph_mode_gradient()
    function()
    found = {}
    for op, token in tokens.items():
        if token in script_ops.tape_cache:
            tape, inputs, outputs = script_ops.tape_cache.pop(token)
            floats = [y for y in tf.nest.flatten(outputs) if y is not None and is_differentiable(y.dtype)]
            found[op] = [gradient is None for gradient in tape.gradient(floats, list(inputs))]
    return found

"""All that these tools need of TensorFlow and that it does not make public. Check this file at each release.

The tests of the tools exercise every line of it.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.framework import op_callbacks, ops
from tensorflow.python.ops import script_ops
from tensorflow.python.ops.custom_gradient import Bind

# Tapes and forward accumulators.
record_operation = record.record_operation
stop_recording = record.stop_recording
on_a_tape = record.should_record_backprop
VariableWatcher = record.VariableWatcher  # notes the trainable variables that this thread reads

gradient_function = ops.get_gradient_function


def has_tf_custom_gradient(fn: Callable) -> bool:
    return isinstance(fn, Bind)


def overrides_gradients(graph: tf.Graph) -> bool:
    return bool(graph._gradient_override_map)


@contextlib.contextmanager
def watching_ops(callback: Callable) -> Iterator[None]:
    """Call `callback(op_type, inputs, attributes, outputs, graph=...)` for each op that the block makes."""
    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def called_graphs(op: tf.Operation, *attributes: str) -> list[Any]:
    """The graphs of the functions that these attributes of `op` name, as they were traced."""
    functions = tf.nest.flatten([op.get_attr(attribute) for attribute in attributes])
    return [op.graph._get_function(function.name).graph for function in functions]


def forbid_saving(reason: str) -> None:
    """Make `tf.saved_model.save` refuse the functions that are being traced."""
    graph = tf.compat.v1.get_default_graph()
    # A branch or a loop does not pass the mark on by itself.
    while isinstance(graph, tf.__internal__.FuncGraph):
        graph.mark_as_unsaveable(reason)
        graph = graph.outer_graph


@contextlib.contextmanager
def reaching_outside() -> Iterator[None]:
    """Let the gradient of a branch or loop read variables and tensors from outside it.

    Its graph can capture only from the forward graph and from the one directly around it. So whatever lies
    farther out is handed inward, a graph at a time.
    """
    graph = tf.compat.v1.get_default_graph()
    if not hasattr(graph, "_forward_graph") or isinstance(graph.capture, functools.partial):
        yield
        return
    graph.capture = functools.partial(_capture, graph)
    try:
        yield
    finally:
        del graph.capture


def _capture(graph: Any, tensor: tf.Tensor, *args: Any, **kwargs: Any) -> tf.Tensor:
    if not isinstance(graph, tf.__internal__.FuncGraph):
        return tensor
    if hasattr(graph, "_forward_graph") and not (
        tf.is_symbolic_tensor(tensor) and tensor.graph in (graph, graph._forward_graph)
    ):
        tensor = _capture(graph.outer_graph, tensor)
    return type(graph).capture(graph, tensor, *args, **kwargs)


class _Vectorizable(tf.Operation):
    """An op that `tf.vectorized_map` hands to `convert`, in place of its own converter for the op's type."""

    __slots__ = ()
    convert: Callable[[list[tf.Tensor], bool], Sequence[tf.Tensor]]

    @property
    def op_def(self) -> Any:
        # Unless an op is stateful, it is merely copied where its inputs are the same for every example.
        definition = super().op_def
        definition.is_stateful = True
        return definition

    def pfor_converter(self, call: Any) -> list[Any]:
        stacked = any(x.is_stacked for x in call.inputs)
        if stacked:
            call.stack_inputs()
        outputs = self.convert([x.t for x in call.inputs], stacked)
        return [x._replace(t=y) for x, y in zip(call.inputs, outputs, strict=True)]


def when_vectorized(
    op: tf.Operation, convert: Callable[[list[tf.Tensor], bool], Sequence[tf.Tensor]]
) -> None:
    """Under `tf.vectorized_map`, replace the IdentityN `op` by `convert(inputs, stacked)`.

    If `stacked`, every input has gained a first axis, that of the examples.
    """
    op.__class__ = _Vectorizable
    op.convert = convert


@contextlib.contextmanager
def wrapped_callback(op: tf.Operation, around: Callable[[], Any]) -> Iterator[None]:
    """Within the block, run the Python function of this PyFunc or EagerPyFunc inside `with around()`."""
    token = op.get_attr("token").decode()
    registered = script_ops._py_funcs.get(token)
    eager = isinstance(registered, script_ops.EagerFunc)
    holder, key = (vars(registered), "_func") if eager else (script_ops._py_funcs._funcs, token)
    original = holder[key]

    def wrapped(*arguments: Any) -> Any:
        with around():
            return original(*arguments)

    holder[key] = wrapped
    try:
        yield
    finally:
        holder[key] = original


def keep_tape(op: tf.Operation) -> None:
    """Make this EagerPyFunc keep the tape that it records for itself, for `take_tape`."""
    script_ops._py_funcs.get(op.get_attr("token").decode()).set_support_graph_mode_gradient()


def take_tape(op: tf.Operation) -> tuple[tf.GradientTape, Any, Any] | None:
    """The tape, inputs and outputs of the last run of this EagerPyFunc, if it ran."""
    return script_ops.tape_cache.pop(op.get_attr("token"), None)

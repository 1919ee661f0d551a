"""Questions about a single op of a traced graph: what its gradient skips, and what its Python code reads."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from proposal._tensors import is_differentiable
from proposal.gradients import _internals
from proposal.gradients._rule import carries_gradient

CALLBACKS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_REASONS = {
    "PyFunc": "TensorFlow cannot differentiate NumPy code; give it a rule",
    "PyFuncStateless": "TensorFlow cannot differentiate NumPy code; give it a rule",
    "StopGradient": "tf.stop_gradient",
}


class Callback(NamedTuple):
    """What a run showed of an op that calls Python."""

    reads: set[Any]  # the `ref()` of each trainable variable that its function read
    # For a `tf.py_function`, which inputs its body cuts off from its outputs. Its gradient turns those into
    # 0.0, so only the tape that it keeps for itself knows them from true zeros.
    cuts: list[bool] | None


def custom_gradient_name(op: tf.Operation) -> bytes | None:
    try:
        return op.get_attr("_gradient_op_type")
    except ValueError:
        return None


def blocked_inputs(op: tf.Operation) -> list[str | None]:
    """The reason that `op` gives each input no gradient, or None where it gives one.

    The registry cannot say: Round, for one, has a gradient function, which returns None. So the function is
    called, as `tf.gradients` would call it, but in a scratch graph that leaves the user's own unchanged.
    """
    try:
        gradient_function = _internals.gradient_function(op)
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


def run_callbacks(function: Any, ops: Iterable[tf.Operation]) -> dict[tf.Operation, Callback]:
    """Run `function`, and report on each of `ops` that it called."""
    reads: dict[bytes, set[Any]] = {}
    # `tf.vectorized_map` copies an op, token and all.
    tokens = {op: op.get_attr("token") for op in ops}
    distinct = {token: op for op, token in tokens.items()}

    @contextlib.contextmanager
    def noting(token: bytes) -> Iterator[None]:
        with _internals.VariableWatcher() as watcher:
            yield
        reads.setdefault(token, set()).update(variable.ref() for variable in watcher.watched_variables())

    with contextlib.ExitStack() as stack:
        for token, op in distinct.items():
            stack.enter_context(_internals.wrapped_callback(op, functools.partial(noting, token)))
            if op.type == "EagerPyFunc":
                _internals.keep_tape(op)
        with contextlib.suppress(tf.errors.OpError):  # What did not run is then reported as unknown.
            function()
    cuts = {token: _cuts(op) for token, op in distinct.items()}
    return {op: Callback(reads[token], cuts[token]) for op, token in tokens.items() if token in reads}


def _cuts(op: tf.Operation) -> list[bool] | None:
    if not (kept := _internals.take_tape(op)):
        return None
    tape, inputs, outputs = kept
    floats = [y for y in tf.nest.flatten(outputs) if y is not None and is_differentiable(y.dtype)]
    return [gradient is None for gradient in tape.gradient(floats, list(inputs))]

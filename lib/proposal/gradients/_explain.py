"""Who gets a gradient, and what blocks the rest."""

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from proposal._tensors import dense, is_differentiable
from proposal.gradients._blame import users_line
from proposal.gradients._eager import run_eagerly
from proposal.gradients._flow import Paths, follow
from proposal.gradients._report import Finding, Report
from proposal.gradients._state import variables_kept

# A gradient's norm, None for no gradient, or what the backward pass raised.
_Measured = float | Exception | None


@tf.autograph.experimental.do_not_convert
def explain(loss_fn: Callable[[], tf.Tensor], variables: Iterable[Any] | Mapping[str, Any]) -> Report:
    """Report for each variable whether its gradient is live, all zero or missing, and which ops block it.

    `loss_fn` takes no arguments. It is run once under a tape, for the gradients, and traced once, for the
    reasons. If it calls Python or NumPy from the graph, the trace is run too. Any variable that it assigns
    is put back. `variables` are TensorFlow's or Keras's; a dict gives them names of your own.

    Examples:
        >>> x = tf.Variable(1.0)
        >>> gradients.explain(lambda: tf.stop_gradient(x), {"x": x})["x"].status
        'missing'
    """
    if not callable(loss_fn):
        raise TypeError(f"loss_fn must be a function that computes the loss, not {type(loss_fn).__name__}.")
    names, given = _named(variables)
    sources = [v.value if isinstance(v, keras.Variable) else v for v in given]
    if any(tf.is_symbolic_tensor(getattr(v, "_handle", None)) for v in sources):
        raise TypeError(
            "explain needs values, which a tf.compat.v1 graph's variables have only in a Session."
        )
    return Report(tuple(map(_finding, names, given, *run_eagerly(_examine, loss_fn, sources))))


def _examine(
    loss_fn: Callable[[], tf.Tensor], variables: list[tf.Variable]
) -> tuple[list[_Measured], Sequence[Paths | Exception]]:
    with variables_kept() as restore:
        measured = _measure(loss_fn, variables, restore)
        try:
            return measured, follow(loss_fn, variables)
        except Exception as error:  # Eager code fails to trace in many ways; the measurements still hold.
            return measured, [error] * len(variables)


def _named(variables: Iterable[Any] | Mapping[str, Any]) -> tuple[list[str], list[Any]]:
    if isinstance(variables, tf.Variable | keras.Variable):
        variables = [variables]
    given: list[Any] = list(variables.values() if isinstance(variables, Mapping) else variables)
    if not given:
        raise ValueError("There are no variables to explain. A Keras model has none until it is built.")
    for variable in given:
        if not isinstance(variable, tf.Variable | keras.Variable):
            raise TypeError(f"explain takes variables, but got {type(variable).__name__}.")
    names = [v.path if isinstance(v, keras.Variable) else v.name.removesuffix(":0") for v in given]
    return list(variables) if isinstance(variables, Mapping) else names, given


def _measure(
    loss_fn: Callable[[], tf.Tensor], variables: list[tf.Variable], restore: Callable[[], None]
) -> list[_Measured]:
    # A tape differentiates all that it watches, so other variables would cost time, and could make it fail.
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch([v for v in variables if _is_trainable(v)])
        loss = loss_fn()
    if not tf.is_tensor(loss):
        raise TypeError(f"loss_fn must return one tensor, but returned {type(loss).__name__}.")
    try:
        gradients = tape.gradient(loss, variables)
    except Exception as error:  # A broken gradient may raise anything, and is what there is to explain.
        restore()
        if len(variables) == 1:
            return [error]
        # Halve until the variables that the failure does not touch have their answers.
        half = len(variables) // 2
        return _measure(loss_fn, variables[:half], restore) + _measure(loss_fn, variables[half:], restore)
    restore()
    return [None if g is None else _norm(dense(g, v)) for g, v in zip(gradients, variables, strict=True)]


def _is_trainable(variable: Any) -> bool:
    return variable.trainable and is_differentiable(tf.as_dtype(variable.dtype))


def _norm(gradient: tf.Tensor) -> float:
    # In float64, so that a tiny gradient's square does not round to zero.
    return float(np.linalg.norm(np.abs(gradient.numpy()).astype(np.float64).ravel()))


def _finding(name: str, variable: Any, measured: _Measured, paths: Paths | Exception) -> Finding:
    status: Literal["live", "zero", "missing", "unknown"]
    notes = []
    norm = None if isinstance(measured, Exception) else measured
    if isinstance(measured, Exception):
        status = "unknown" if isinstance(paths, Exception) or paths.differentiable else "missing"
        notes.append(f"the backward pass raises {_summary(measured)}")
    else:
        status = "missing" if norm is None else "zero" if norm == 0 else "live"
    if norm is not None and not np.isfinite(norm):
        notes.append("the gradient is not finite")
    frozen = not _is_trainable(variable)
    if frozen:
        notes.append("it is not trainable")

    if isinstance(paths, Exception):
        notes.append(f"cannot tell what blocks a path, because tracing loss_fn raises {_summary(paths)}")
        known = True if status == "live" else None
        return Finding(name, status, norm, known, known, (), "; ".join(notes))
    if paths.depends is None and status != "live":
        notes.append("cannot tell whether the loss depends on it: only a Python function could read it")
    elif not paths.depends and status != "live":
        notes.append("the loss does not depend on it")
    elif status == "zero":
        notes.append(
            "a gradient arrives, and is 0 at these values"
            if paths.differentiable
            else "a false zero: every path is blocked, and TensorFlow filled in zeros"
        )
    elif status == "missing" and paths.differentiable and not frozen:
        notes.append("cannot tell why: the graph has an open path, perhaps in a branch that was not taken")
    elif status == "live" and not paths.differentiable:
        notes.append("cannot tell how: the traced graph has no open path, so a graph may get no gradient")
    if paths.unprobed:
        notes.append(f"cannot tell whether a gradient passes {', '.join(paths.unprobed)}")
    depends, open_path = status == "live" or paths.depends, status == "live" or paths.differentiable
    return Finding(name, status, norm, depends, open_path, paths.blockers, "; ".join(notes))


def _summary(error: Exception) -> str:
    place = users_line(traceback.extract_tb(error.__traceback__))
    lines = str(error).strip().splitlines() or [""]
    return type(error).__name__ + (f" at {place[0]}:{place[1]}" if place else "") + f" ({lines[0][:200]})"

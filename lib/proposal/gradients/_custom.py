"""`tf.custom_gradient`, the same eagerly and in graphs, with its silent mistakes turned into errors."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from proposal._tensors import as_input, is_differentiable, name_of, shaped_like
from proposal.gradients import _internals
from proposal.gradients._rule import Tensors, attach, refusal


def custom_gradient(fn: Callable | None = None) -> Callable:
    """Decorate a function or method that returns `(value, grad)`. The result returns the value alone.

    As with `tf.custom_gradient`, `grad` takes one upstream gradient per output, and returns one gradient, or
    None, per positional argument. If `fn` reads variables, `grad` also takes `variables=` and returns
    `(argument_gradients, variable_gradients)`. The differences:

    - Upstream gradients are dense tensors, and zeros for integer and unused outputs.
    - The number, dtypes and shapes of the returned gradients are checked.
    - Keyword arguments work in graphs too. They are settings, and get no gradient.
    - Python values stay Python values in graphs.
    - Forward mode obeys `grad`, and `tf.vectorized_map` raises where it would drop it.
    - `grad` may read variables inside a branch or a loop.

    Examples:
        >>> @gradients.custom_gradient
        ... def reverse_gradient(x):
        ...     return tf.identity(x), lambda upstream: -upstream
    """
    if fn is None:
        return custom_gradient
    name = name_of(fn)
    if _is_decorated(fn):
        raise TypeError(
            f"{name} is decorated with custom_gradient twice. It already has a custom gradient and returns "
            "its value alone, not (value, grad): remove one decorator."
        )

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = tf.nest.flatten(args)
        places = [i for i, x in enumerate(leaves) if tf.is_tensor(x) or isinstance(x, np.ndarray)]
        # `grad` answers for Python values too, as TensorFlow expects, but not for `self`.
        answered = [i for i, x in enumerate(leaves) if i in places or np.isscalar(x)]

        tensors = {i: as_input(leaves[i]) for i in places}
        arguments = tf.nest.pack_sequence_as(args, [tensors.get(i, x) for i, x in enumerate(leaves)])
        with _internals.VariableWatcher() as watcher:
            value, grad = _value_and_rule(fn(*arguments, **kwargs), name)
        # In the order that `tf.custom_gradient` gives them in a graph.
        variables = sorted(watcher.watched_variables(), key=lambda variable: variable.name)

        def rule(_: Tensors, __: Tensors, upstream: Tensors) -> list[Any]:
            returned, for_variables = (
                _with_variables(grad, upstream, variables, name) if variables else (grad(*upstream), [])
            )
            checked = _checked(returned, [tensors.get(i) for i in answered], name, "positional argument")
            return [g for i, g in zip(answered, checked, strict=True) if i in tensors] + for_variables

        unmapped = refusal(
            f"The grad of {name} belongs to one example, so no gradient can pass through tf.vectorized_map. "
            "Use tf.map_fn, take the gradient inside the mapped function, or use surrogate or py_op."
        )
        outputs = attach(rule, [*tensors.values(), *variables], tf.nest.flatten(value), unmapped)
        return tf.nest.pack_sequence_as(value, outputs)

    call.__dict__["_has_custom_gradient"] = True
    return call


def _is_decorated(fn: Callable) -> bool:
    def marked(layer: Callable) -> bool:
        return _internals.has_tf_custom_gradient(layer) or hasattr(layer, "_has_custom_gradient")

    return marked(inspect.unwrap(fn, stop=marked))


def _value_and_rule(returned: Any, name: str) -> tuple[Any, Callable]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and callable(returned[1])):
        raise TypeError(
            f"{name} must return (value, grad), where grad is a function, but returned "
            f"{type(returned).__name__}. A function that is already decorated returns its value alone."
        )
    return tf.nest.map_structure(tf.convert_to_tensor, returned[0]), returned[1]


def _with_variables(
    grad: Callable, upstream: Sequence[tf.Tensor], variables: Sequence[tf.Variable], name: str
) -> tuple[Any, list[Any]]:
    """What `grad` returns for the arguments, and its checked gradients for the variables."""
    contract = (
        f"{name} reads the variables {[v.name for v in variables]}, so its grad must take "
        "`variables=` and return (argument_gradients, variable_gradients). Or pass them as arguments."
    )
    try:
        inspect.signature(grad).bind(*upstream, variables=variables)
    except TypeError:
        raise TypeError(contract) from None
    returned = grad(*upstream, variables=variables)
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(contract)
    return returned[0], _checked(returned[1], variables, name, "variable")


def _checked(returned: Any, sources: Sequence[Any], name: str, unit: str) -> list[Any]:
    gradients = tf.nest.flatten(returned)
    if len(gradients) != len(sources):
        raise ValueError(
            f"The grad of {name} must return one gradient per {unit}: expected {len(sources)}, "
            f"but got {len(gradients)}."
        )
    for i, (gradient, source) in enumerate(zip(gradients, sources, strict=True)):
        problem = f"The gradient for {unit} {i} of {name}"
        if gradient is None or source is None or not is_differentiable(source.dtype):
            gradients[i] = None
            continue
        if not isinstance(gradient, tf.IndexedSlices):  # An embedding's gradient stays sparse.
            gradient = tf.convert_to_tensor(gradient, dtype_hint=source.dtype)
            gradients[i] = shaped_like(gradient, source, problem)
        if gradient.dtype != source.dtype:
            raise TypeError(f"{problem}: expected {source.dtype.name}, but got {gradient.dtype.name}.")
    return gradients

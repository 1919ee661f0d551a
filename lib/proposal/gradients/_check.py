"""A gradient against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from proposal._tensors import dense, is_differentiable, name_of
from proposal.gradients._differences import Claim
from proposal.gradients._eager import run_eagerly
from proposal.gradients._verdict import Refuted, Undecided, judge


class InconclusiveError(AssertionError):
    """Finite differences are too uncertain at this point to call the gradient right or wrong."""


@tf.autograph.experimental.do_not_convert
def check_gradient(fn: Callable, *inputs: Any, rtol: float | None = None, max_entries: int = 100) -> None:
    """Compare the gradient of `fn(*inputs)` with central differences, for every float or complex input.

    The outputs are weighted by fixed random numbers of both signs, so a rule that ignores its upstream
    gradient fails. A gradient of `None` counts as zero. `fn` must be repeatable, and smooth near `inputs`.

    Args:
        fn: Returns a tensor or a structure of them. To check a variable, pass it as an input.
        inputs: Tensors, variables, arrays or numbers. float64 gives a far sharper check than float32.
        rtol: The relative error allowed beyond that of the differences: by default 2e-3, or 1e-6 in float64.
        max_entries: How many entries of each input to check one by one. Whole directions cover the rest.

    Raises:
        AssertionError: With the worst entry.
        InconclusiveError: The differences cannot tell. This is an AssertionError too.

    Examples:
        >>> gradients.check_gradient(tf.sin, np.array([0.5, 1.0]))
    """
    if max_entries < 1:
        raise ValueError(f"max_entries must be at least 1, not {max_entries}.")
    if any(tf.is_symbolic_tensor(x) for x in inputs):
        raise TypeError("check_gradient needs values as inputs, not the symbolic tensors of a graph.")
    run_eagerly(lambda: _check(fn, [tf.convert_to_tensor(x) for x in inputs], rtol, max_entries))


def _check(fn: Callable, inputs: list[tf.Tensor], rtol: float | None, max_entries: int) -> None:
    def floats(arguments: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        outputs = map(tf.convert_to_tensor, tf.nest.flatten(fn(*arguments)))
        parts = ([tf.math.real(y), tf.math.imag(y)] if y.dtype.is_complex else [y] for y in outputs)
        return [y for pair in parts for y in pair if y.dtype.is_floating]

    varied = [i for i, x in enumerate(inputs) if is_differentiable(x.dtype) and x.shape.num_elements()]
    outputs = floats(inputs)
    values = _joined(outputs)
    if not varied or not values.size:
        raise ValueError(f"{name_of(fn)} needs a float input and a float output for there to be a gradient.")
    dtypes = {x.dtype.real_dtype for x in (*outputs, *(inputs[i] for i in varied))}
    if not dtypes <= {tf.float32, tf.float64}:
        raise TypeError("Half precision is too coarse for finite differences. Check in float32 or float64.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name_of(fn)} is not finite at these inputs.")
    eps = float(np.finfo(np.float32 if tf.float32 in dtypes else np.float64).eps)
    if not np.allclose(_joined(floats(inputs)), values, rtol=1e3 * eps, atol=1e3 * eps):
        raise ValueError(f"{name_of(fn)} gave two results for the same inputs. Hold its randomness fixed.")
    if rtol is None:
        rtol = 2e-3 if tf.float32 in dtypes else 1e-6

    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 1.5, (2, values.size)) * rng.choice([-1, 1], values.size) * [[1], [-1]]
    gradients = [_backpropagate(floats, inputs, varied, row) for row in weights]
    undecided = []
    for i in varied:
        x = _reals(inputs[i])
        claimed = np.array([0 * x if row[i] is None else _reals(row[i]) for row in gradients], np.float64)
        verdict = judge(
            Claim(_varying(floats, inputs, i, values), x, weights, claimed, eps), rtol, max_entries
        )
        if isinstance(verdict, Refuted):
            raise AssertionError(_describe(name_of(fn), verdict, i, inputs[i], gradients[0][i] is None))
        if isinstance(verdict, Undecided):
            undecided.append(f"for input {i}, {verdict.reason}")
    if undecided:
        raise InconclusiveError(
            f"Finite differences are too uncertain to judge the gradient of {name_of(fn)}: {undecided[0]}. "
            "Try float64, a smaller input, or a smoother point."
        )


def _joined(tensors: Sequence[tf.Tensor]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.ravel(x) for x in tensors)])


def _reals(x: Any) -> np.ndarray:
    """A complex number counts as two."""
    flat = np.ravel(x)
    return flat.view(flat.real.dtype)


def _backpropagate(
    floats: Callable, inputs: list[tf.Tensor], varied: list[int], weights: np.ndarray
) -> dict[int, Any]:
    """The gradient of the weighted sum of the outputs, for each varied input: an array or None."""
    # Copies, because a tape adds up the gradients of a tensor that is passed twice.
    inputs = [tf.identity(x) for x in inputs]
    sources = {i: inputs[i] for i in varied}
    with tf.GradientTape() as tape:
        tape.watch(sources)
        total = tf.concat([tf.reshape(tf.cast(y, tf.float64), [-1]) for y in floats(inputs)], 0) * weights
    gradients = {
        i: g if g is None else dense(g, inputs[i]).numpy() for i, g in tape.gradient(total, sources).items()
    }
    for i, gradient in gradients.items():
        if gradient is not None and gradient.shape != tuple(inputs[i].shape):
            raise AssertionError(
                f"Input {i} has shape {inputs[i].shape}, but its gradient has {gradient.shape}."
            )
    return gradients


def _varying(floats: Callable, inputs: list[tf.Tensor], i: int, values: np.ndarray) -> Callable:
    """All outputs, as a function of one input's reals. They are NaN where it cannot be computed."""

    def outputs(reals: np.ndarray) -> np.ndarray:
        moved = tf.constant(reals.view(inputs[i].dtype.as_numpy_dtype).reshape(inputs[i].shape))
        try:
            found = _joined(floats([*inputs[:i], moved, *inputs[i + 1 :]]))
        except Exception:  # A step may leave the function's domain, which it may refuse in any way.
            return values * np.nan
        return found if found.shape == values.shape else values * np.nan

    return outputs


def _describe(name: str, found: Refuted, i: int, x: tf.Tensor, missing: bool) -> str:
    if found.entry is None:
        place = f"Along a whole direction of input {i}"
    else:
        entry, imaginary = divmod(found.entry, 2 if x.dtype.is_complex else 1)
        position = list(map(int, np.unravel_index(entry, x.shape)))
        place = f"The worst entry is {position} of input {i}{', in its imaginary part' * imaginary}"
    return (
        f"The gradient of {name} disagrees with finite differences. "
        f"{place}: the gradient is {'None' if missing else f'{found.claimed:.7g}'}, "
        f"but the differences give {found.measured:.7g} (for a randomly weighted sum of the outputs)."
    )

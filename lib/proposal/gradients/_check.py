"""A gradient against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from proposal._tensors import dense, name_of
from proposal.gradients._eager import run_eagerly


class _Entry(NamedTuple):
    argument: int
    position: tuple[int, ...]
    gradient: float
    numeric: float
    doubt: float  # how far off the finite difference itself may be


@tf.autograph.experimental.do_not_convert
def check_gradient(fn: Callable, *inputs: Any, rtol: float | None = None, max_entries: int = 100) -> None:
    """Compare the gradient of `fn(*inputs)` with central differences, for every float input.

    The outputs are weighted by fixed random numbers of both signs, so a rule that ignores its upstream
    gradient fails. A gradient of `None` counts as zero. `fn` must be repeatable, and smooth near `inputs`.

    Args:
        fn: Returns a tensor or a structure of them. To check a variable, pass it as an input.
        inputs: Tensors, variables, arrays or numbers. float64 gives a far sharper check than float32.
        rtol: The relative error allowed beyond that of the differences: by default 2e-3, or 1e-6 in float64.
        max_entries: How many entries of each input to check. A larger input is sampled, repeatably.

    Raises:
        AssertionError: With the worst entry.
    """
    if max_entries < 1:
        raise ValueError(f"max_entries must be at least 1, not {max_entries}.")
    if any(tf.is_symbolic_tensor(x) for x in inputs):
        raise TypeError("check_gradient needs values as inputs, not the symbolic tensors of a graph.")
    run_eagerly(lambda: _check(fn, [tf.convert_to_tensor(x) for x in inputs], rtol, max_entries))


def _check(fn: Callable, inputs: list[tf.Tensor], rtol: float | None, max_entries: int) -> None:
    def floats(arguments: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        outputs = map(tf.convert_to_tensor, tf.nest.flatten(fn(*arguments)))
        return [y for y in outputs if y.dtype.is_floating]

    varied = [i for i, x in enumerate(inputs) if x.dtype.is_floating and x.shape.num_elements()]
    outputs = floats(inputs)
    if not varied or not _joined(outputs).size:
        raise ValueError(f"{name_of(fn)} needs a float input and a float output for there to be a gradient.")
    dtypes = {x.dtype for x in (*outputs, *(inputs[i] for i in varied))}
    if not dtypes <= {tf.float32, tf.float64}:
        raise TypeError("Half precision is too coarse for finite differences. Check in float32 or float64.")
    if not np.isfinite(_joined(outputs)).all():
        raise ValueError(f"{name_of(fn)} is not finite at these inputs.")
    eps = float(np.finfo(np.float32 if tf.float32 in dtypes else np.float64).eps)
    if not np.allclose(_joined(floats(inputs)), _joined(outputs), rtol=1e3 * eps, atol=1e3 * eps):
        raise ValueError(f"{name_of(fn)} gave two results for the same inputs. Hold its randomness fixed.")
    if rtol is None:
        rtol = 2e-3 if tf.float32 in dtypes else 1e-6

    rng, count = np.random.default_rng(0), _joined(outputs).size
    weights = rng.uniform(0.5, 1.5, (2, count)) * rng.choice([-1, 1], count) * [[1], [-1]]
    gradients = [_backpropagate(floats, inputs, varied, row) for row in weights]
    failures = []
    for i in varied:
        x = inputs[i].numpy()
        entries = []
        for flat in rng.permutation(x.size)[:max_entries]:
            position = tuple(map(int, np.unravel_index(flat, x.shape)))
            numeric, doubt = _differentiate(
                _along(floats, inputs, i, position), x[position], weights, eps, rtol
            )
            for row, gradient in enumerate(gradients):
                value = 0.0 if gradient[i] is None else float(gradient[i][position])
                entries.append(_Entry(i, position, value, numeric[row], doubt))
        failures += _failures(entries, rtol)
    if failures:
        worst = max(failures, key=lambda e: np.nan_to_num(abs(e.gradient - e.numeric), nan=np.inf))
        raise AssertionError(_describe(name_of(fn), worst, missing=gradients[0][worst.argument] is None))


def _joined(tensors: Sequence[tf.Tensor]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.ravel(x) for x in tensors)])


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


def _along(floats: Callable, inputs: list[tf.Tensor], i: int, position: tuple[int, ...]) -> Callable:
    """All outputs, as a function of one entry of one input."""

    def at(value: float) -> np.ndarray:
        moved = np.array(inputs[i])
        moved[position] = value
        return _joined(floats([*inputs[:i], tf.constant(moved), *inputs[i + 1 :]]))

    return at


def _differentiate(
    at: Callable, x: np.floating, weights: np.ndarray, eps: float, rtol: float
) -> tuple[np.ndarray, float]:
    """The derivative of each weighted sum by Richardson's extrapolation, and an estimate of its error."""

    def central(step: float) -> tuple[np.ndarray, float]:
        high, low = x + step, x - step  # rounded to the dtype of x
        above, below, width = at(high), at(low), float(high) - float(low)
        rounding = eps * (np.linalg.norm(above[above != below]) + np.abs(above).max())
        return weights @ (above - below) / width, 4 * float(rounding) / width

    best, least = np.full(len(weights), np.nan), np.inf
    # Smaller steps serve near a kink or the edge of the domain, and where the function turns fast.
    for shrink in (1, 16, 256):
        step = eps ** (1 / 3) * max(1.0, abs(float(x))) / shrink
        with np.errstate(all="ignore"):
            (coarse, _), (fine, rounding) = central(step), central(step / 2)
            doubt = float(np.abs(fine - coarse).max()) + rounding
        if doubt < least:
            best, least = fine + (fine - coarse) / 3, doubt
        if least <= rtol * np.abs(best).max():
            break
    return best, least


def _failures(entries: list[_Entry], rtol: float) -> list[_Entry]:
    scale = max((abs(e.numeric) for e in entries if np.isfinite(e.numeric)), default=0.0)
    # Without a cap, noisy differences would excuse any gradient.
    most_doubt = max(0.05 * scale, rtol)
    return [
        e
        for e in entries
        if not abs(e.gradient - e.numeric) <= rtol * (abs(e.numeric) + 0.1 * scale) + min(e.doubt, most_doubt)
    ]


def _describe(name: str, worst: _Entry, missing: bool) -> str:
    gradient = "None" if missing else f"{worst.gradient:.7g}"
    message = (
        f"The gradient of {name} disagrees with finite differences. "
        f"The worst entry is {list(worst.position)} of input {worst.argument}: the gradient is {gradient}, "
        f"but the differences give {worst.numeric:.7g} (for a randomly weighted sum of the outputs)."
    )
    if not abs(worst.gradient - worst.numeric) > worst.doubt:
        message += " The differences are too uncertain here to judge: try float64, or a smoother point."
    return message

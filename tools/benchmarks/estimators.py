"""Bias, variance and cost of the estimators for discrete functions, on a problem that can be enumerated."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np
from scipy.special import expit, softmax

from frcnn.display.tables import table
from frcnn.machine.runtime import start_tensorflow

ITEMS, KEPT, PROBLEMS = 8, 3, 20


def best(x: np.ndarray) -> np.ndarray:
    return x >= np.sort(x, axis=-1)[..., -KEPT, None]


def first(bits: np.ndarray) -> np.ndarray:
    """The first few of the items that are present."""
    return bits * (bits.cumsum(axis=-1) <= KEPT)


def mean_of_best(x: np.ndarray) -> np.ndarray:
    """Under Gumbel noise, over every order of the best few."""
    orders = np.array(list(itertools.permutations(range(ITEMS), KEPT)))
    taken = softmax(x)[orders]
    chances = (taken / (1 - taken.cumsum(axis=1) + taken)).prod(axis=1)
    return np.bincount(orders.ravel(), chances.repeat(KEPT))


def mean_of_first(x: np.ndarray) -> np.ndarray:
    patterns = np.array(list(itertools.product([0, 1], repeat=ITEMS)))
    return np.where(patterns, expit(x), expit(-x)).prod(axis=1) @ first(patterns)


@click.command("estimators")
@click.option("--repeats", default=4000, show_default=True, help="Estimates of each problem's gradient.")
def command(repeats: int) -> None:
    """The gradient of a linear loss on the choice of 3 of 8 items, for 20 random problems."""
    start_tensorflow()
    from proposal.gradients import black_box, perturbed, score_function

    apart: dict[str, Any] = {"per_example": True, "vectorized": True}
    contenders: list[tuple[str, int, Any, Callable]] = []
    for samples in (1, 4, 16, 64):
        op = perturbed(best, samples=samples, scale=1, noise="gumbel", **apart)
        contenders.append(("`perturbed`", samples, op, mean_of_best))
    for samples in (1, 4, 16, 64):
        op = score_function(first, samples=samples, **apart)
        contenders.append(("`score_function`", samples, op, mean_of_first))
    for scale in (0.3, 1, 3):
        contenders.append((f"`black_box`, scale {scale}", 2, black_box(best, scale=scale), mean_of_best))
    rows = [[name, calls, *_measure(op, mean, repeats)] for name, calls, op, mean in contenders]
    click.echo(
        table(["Estimator", "Calls", "Bias", "Bias from chance", "Variance", "Cosine", "ms"], rows, "pipe")
    )


def _measure(op: Any, mean: Callable, repeats: int) -> list[str]:
    """Bias is relative to the true gradient's norm, and variance to its square."""
    import tensorflow as tf

    @tf.function(autograph=False)
    def gradient(x: tf.Tensor, costs: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(op(x) * costs)
        return tape.gradient(loss, x)

    figures = []
    for x, costs in np.random.default_rng(0).normal(size=(PROBLEMS, 2, ITEMS)):
        true = np.array([(mean(x + 1e-6 * e) - mean(x - 1e-6 * e)) @ costs / 2e-6 for e in np.eye(ITEMS)])
        found = gradient(np.tile(x, (repeats, 1)), costs).numpy() / np.linalg.norm(true)
        true /= np.linalg.norm(true)
        cosines = found @ true / np.maximum(np.linalg.norm(found, axis=1), 1e-12)
        figures.append([np.square(found.mean(axis=0) - true).sum(), found.var(axis=0).sum(), cosines.mean()])
    squared_bias, variance, cosine = np.mean(figures, axis=0)
    seconds = []
    for _ in range(200):
        started = time.perf_counter()
        gradient(x[None], costs).numpy()
        seconds.append(time.perf_counter() - started)
    bias, by_chance = np.sqrt([squared_bias, variance / repeats])
    return [
        f"{bias:.3f}",
        f"{by_chance:.3f}",
        f"{variance:.2f}",
        f"{cosine:.2f}",
        f"{1000 * np.median(seconds):.2f}",
    ]

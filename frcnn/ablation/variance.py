"""The variance across seeds of each arm's difference from the baseline, shared among the arms that agree.

Alone, three seeds give a variance two degrees of freedom. Twelve arms together give it 22.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Scores = NDArray[np.float64]  # (seeds,)

_FAR_NOISIER = 0.015  # the level of the F test by which an arm leaves the pool
_NOISIER = 0.25  # and of that by which it keeps its own variance, where there are seeds enough for a verdict
_NEGLIGIBLE = 1e-4  # of the median arm's variance


class Spread(NamedTuple):
    """The spread of the difference at one seed."""

    variance: float
    freedom: int


def shared_spreads(scores: Mapping[str, Scores], baseline: str, for_verdicts: bool) -> dict[str, Spread]:
    """The pooled spread of the arms that share one.

    All have the same seeds. Any other arm is left with its own.
    """
    pool = _independent(scores)
    fewest = max(3, len(pool) - 1 - len(pool) // 20)  # where more stand out, the arms are just not alike
    while len(pool) >= fewest and min((chances := _chances(pool)).values()) < _FAR_NOISIER:
        del pool[min(chances, key=chances.__getitem__)]
    if len(pool) < fewest or baseline not in pool:
        return {}
    variance, freedom = _residual(np.array(list(pool.values())))
    shared = Spread(2 * variance, freedom)
    doubted = {arm for arm, chance in chances.items() if for_verdicts and chance < _NOISIER}
    return {
        arm: shared
        for arm in pool.keys() - {baseline}
        if not (doubted & {arm, baseline} and np.var(pool[arm] - pool[baseline], ddof=1) > shared.variance)
    }


def _independent(scores: Mapping[str, Scores]) -> dict[str, Scores]:
    """The arms, less those that would pass for very steady: one that repeats another, or always scores the
    same.
    """
    if min(map(len, scores.values()), default=0) < 2:
        return {}
    table = np.array(list(scores.values()))
    least = _NEGLIGIBLE * np.median(np.var(table - table.mean(axis=0), axis=1))
    kept: dict[str, Scores] = {}
    for arm, own in scores.items():
        others = np.array([np.zeros_like(own), *kept.values()])
        if np.var(own - others, axis=1).min() > max(least, 1e-24):
            kept[arm] = own
    return kept


def _chances(pool: Mapping[str, Scores]) -> dict[str, float]:
    """Each arm's chance of being so noisy, if it were like the others."""
    table = np.array(list(pool.values()))
    table = table - table.mean(axis=1, keepdims=True)
    arms, seeds = table.shape
    _, freedom = _residual(table)
    # An arm's distance from the mean of the others is independent of their scatter about that mean.
    squares = np.square(table - table.mean(axis=0)).sum(axis=1)
    own = squares * arms / (arms - 1)
    rest = np.maximum(squares.sum() - own, 1e-30) / (freedom - seeds + 1)
    chances = special.fdtrc(seeds - 1, freedom - seeds + 1, own / (seeds - 1) / rest)
    return dict(zip(pool, chances.tolist(), strict=True))


def _residual(table: NDArray[np.float64]) -> tuple[float, int]:
    """The variance of one run, once its arm's mean and its seed's are taken off, as in a two-way ANOVA."""
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    return float(np.square(residuals).sum() / freedom), freedom

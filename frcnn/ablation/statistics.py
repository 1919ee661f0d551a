"""Paired differences between an arm and the baseline, with an interval that covers seeds and images."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

ALPHA = 0.05
POWER = 0.8
MIN_SEEDS = 5  # with fewer, an interval rests on the seeds' being normal, which they cannot show
DRAWS = 500  # of the images; they give the standard error to 3%


class Effect(NamedTuple):
    """An arm's score minus the baseline's. What cannot be estimated is NaN."""

    differences: NDArray[np.float64]  # one for each seed that both have
    mean: float
    low: float = math.nan
    high: float = math.nan
    detectable: float = math.nan  # the smallest true effect that a study this noisy would show with POWER
    seed_error: float = math.nan  # the standard error that more seeds would shrink
    image_error: float = math.nan  # and that which only more images would


class Redrawn(NamedTuple):
    """Each pair's difference on other draws of the images. All pairs and both arms share the draws."""

    differences: NDArray[np.float64]  # (pairs, draws)
    images: int


def paired_effect(differences: NDArray[np.float64], redrawn: Redrawn | None, comparisons: int = 1) -> Effect:
    """The interval is widened by Bonferroni's rule, so that all `comparisons` hold together at 95%.

    A bootstrap over both seeds and images has a variance of two parts. That of the seeds has a closed form,
    and that of the images is drawn. Taking them apart avoids two faults of the plain bootstrap: it takes a
    few seeds' spread as known, and it counts three times the noise of one run on one image.
    """
    pairs, alpha = len(differences), ALPHA / comparisons
    if pairs < 2:
        return Effect(differences, float(differences[0]) if pairs else math.nan)
    mean, seed_error = float(differences.mean()), float(differences.std(ddof=1) / math.sqrt(pairs))
    parts, image_error = [seed_error * _multiples(pairs, alpha)], math.nan
    if redrawn and not math.isnan(image_error := _image_error(redrawn)):
        parts.append(image_error * _multiples(redrawn.images, alpha))
    # Each part has its own Student's t (Banerjee's rule), so the whole is never narrower than either.
    half, detectable = np.linalg.norm(parts, axis=0).tolist()
    return Effect(differences, mean, mean - half, mean + half, detectable, seed_error, image_error)


def verdict(effect: Effect, margin: float | None = None, lower_is_better: bool = False) -> str:
    if len(effect.differences) < MIN_SEEDS:
        return "too few seeds"
    if margin and -margin < effect.low and effect.high < margin:
        return "equivalent"
    if effect.low <= 0 <= effect.high:
        return "no detectable difference"
    return "better" if (effect.mean > 0) != lower_is_better else "worse"


def _image_error(redrawn: Redrawn) -> float:
    """From what different pairs share across the draws. What is one pair's alone is in the seeds' spread."""
    differences = redrawn.differences[:, np.isfinite(redrawn.differences).all(axis=0)]
    if min(redrawn.images, differences.shape[1]) < 2:
        return math.nan
    shared = np.cov(differences)[np.triu_indices(len(differences), 1)].mean()
    return math.sqrt(max(shared, 0) * redrawn.images / (redrawn.images - 1))


@cache
def _multiples(samples: int, alpha: float) -> NDArray[np.float64]:
    """In standard errors: half the interval, and the effect that would show with POWER."""
    critical = stats.t.ppf(1 - alpha / 2, samples - 1)
    shift = optimize.brentq(
        lambda shift: stats.nct.sf(critical, samples - 1, shift) - POWER, 0, 2 * critical + 2
    )
    return np.array([critical, shift])

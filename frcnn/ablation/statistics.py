"""Paired differences between an arm and the baseline, with an interval that covers seeds and images."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

ALPHA = 0.05
PLANNED_SHARE = 0.8
LATER_SHARE = 0.2  # of ALPHA, for all the verdicts that follow a study's first
POWER = 0.8
MIN_SEEDS = 5  # with fewer, an interval rests on the seeds' being normal, which they cannot show
VERDICTS = ("better", "worse", "equivalent", "no detectable difference", "diverged")  # of enough seeds


class Effect(NamedTuple):
    """An arm's score minus the baseline's. What cannot be estimated is NaN."""

    differences: NDArray[np.float64]  # one for each seed that both have
    mean: float
    low: float = math.nan
    high: float = math.nan
    detectable: float = math.nan  # the smallest true effect that a study this noisy would show with POWER
    seed_error: float = math.nan  # the standard error that more seeds would shrink
    image_error: float = math.nan  # and that which only more images would
    # The interval that holds together with the other arms', and gives the verdict.
    joint_low: float = math.nan
    joint_high: float = math.nan


class Redrawn(NamedTuple):
    """Each pair's difference on other draws of the images. All pairs and both arms share the draws."""

    differences: NDArray[np.float64]  # (pairs, draws)
    groups: float  # how many independent images they are worth


def draws_for(images: int) -> int:
    """500 give the images' standard error to 3%. For a large split, where it is small, 200 give it to 5%."""
    return 500 if images <= 2000 else 200


def joint_level(is_planned: bool, planned: int, exploratory: int) -> float:
    """One comparison's part of ALPHA, by Bonferroni's rule. The planned ones get most of it."""
    if not (planned and exploratory):
        return ALPHA / (planned + exploratory)
    share = max(PLANNED_SHARE, planned / (planned + exploratory))
    return ALPHA * (share / planned if is_planned else (1 - share) / exploratory)


def share_of_look(look: int) -> float:
    """The part of ALPHA for a study's verdicts, once it has given `look` earlier ones on other seeds.

    The later parts add up to LATER_SHARE however many there are, so adding seeds cannot wear a verdict down.
    """
    return LATER_SHARE / (look * (look + 1)) if look else 1.0


def paired_effect(
    differences: NDArray[np.float64],
    redrawn: Redrawn | None,
    alpha: float = ALPHA,
    joint_alpha: float = ALPHA,
) -> Effect:
    """The mean of paired differences, with its intervals.

    A bootstrap over both seeds and images has a variance of two parts. That of the seeds has a closed form,
    and that of the images is drawn. Taking them apart avoids two faults of the plain bootstrap: it takes a
    few seeds' spread as known, and it counts three times the noise of one run on one image.
    """
    pairs = len(differences)
    if pairs < 2:
        return Effect(differences, float(differences[0]) if pairs else math.nan)
    mean, seed_error = float(differences.mean()), math.sqrt(differences.var(ddof=1) / pairs)
    parts: list[tuple[float, float]] = [(seed_error, pairs - 1)]
    image_error = _image_error(redrawn) if redrawn else math.nan
    if redrawn and not math.isnan(image_error):
        parts.append((image_error, max(redrawn.groups - 1, 1)))
    (half, _), (joint, detectable) = widths(parts, alpha), widths(parts, joint_alpha)
    return Effect(
        differences,
        mean,
        mean - half,
        mean + half,
        detectable,
        seed_error,
        image_error,
        mean - joint,
        mean + joint,
    )


def widths(parts: Sequence[tuple[float, float]], alpha: float) -> tuple[float, float]:
    """Half the interval, and the effect that would show with POWER, from standard errors and their freedom.

    Each part has its own Student's t (Banerjee's rule), so the whole is never narrower than either.
    """
    half, detectable = np.linalg.norm(
        [error * _multiples(freedom, alpha) for error, freedom in parts], axis=0
    )
    return float(half), float(detectable)


def detectable_by_seeds(deviation: float, pilot: int, seeds: int, alpha: float) -> float:
    """The effect that `seeds` pairs would show with POWER, where `pilot` pairs had this `deviation`.

    A small pilot often understates the deviation. So the power is averaged over what it may truly be, which
    gives a noncentral t on the pilot's freedom (Julious and Owen, 2006).
    """
    critical = _multiples(seeds - 1, alpha)[0]
    return float(deviation / math.sqrt(seeds) * special.nctdtrit(pilot - 1, critical, POWER))


def verdict(
    effect: Effect, margin: float | None = None, lower_is_better: bool = False, diverged: bool = False
) -> str:
    """The effect in a word or two.

    Where a run has `diverged`, a difference near 0 is no sign that the arms are alike.
    """
    if len(effect.differences) < MIN_SEEDS:
        return "too few seeds"
    if math.isnan(effect.joint_low):
        return "diverged" if diverged else "scores never vary"
    if margin and -margin < effect.joint_low and effect.joint_high < margin:
        return "diverged" if diverged else "equivalent"
    if effect.joint_low <= 0 <= effect.joint_high:
        return "diverged" if diverged else "no detectable difference"
    return "better" if (effect.mean > 0) != lower_is_better else "worse"


def _image_error(redrawn: Redrawn) -> float:
    """The standard error due to the choice of images, from what different pairs share across the draws.

    What is one pair's alone is in the seeds' spread.
    """
    differences = redrawn.differences[:, np.isfinite(redrawn.differences).all(axis=0)]
    if redrawn.groups <= 1 or differences.shape[1] < 2:
        return math.nan
    shared = np.cov(differences)[np.triu_indices(len(differences), 1)].mean()
    return math.sqrt(max(shared, 0) * redrawn.groups / (redrawn.groups - 1))


@cache
def _multiples(freedom: float, alpha: float) -> NDArray[np.float64]:
    """Half the interval, and the effect that would show with POWER, in standard errors."""
    critical = -special.stdtrit(freedom, alpha / 2)
    return np.array([critical, special.nctdtrinc(freedom, 1 - POWER, critical)])

"""Paired differences between an arm and the baseline."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

ALPHA = 0.05
POWER = 0.8


class Effect(NamedTuple):
    """An arm's score minus the baseline's. With fewer than two pairs, what cannot be estimated is NaN."""

    differences: np.ndarray  # one for each seed that both have
    mean: float
    low: float
    high: float
    detectable: float  # the smallest true effect that this many pairs, this noisy, would show with POWER

    @property
    def verdict(self) -> str:
        if len(self.differences) < 2:
            return "too few pairs"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "no detectable difference"


def paired_effect(arm: Mapping[int, float], baseline: Mapping[int, float], comparisons: int = 1) -> Effect:
    """A Student's t interval, widened by Bonferroni's rule so that all `comparisons` hold together at 95%."""
    differences = np.array([arm[seed] - baseline[seed] for seed in arm if seed in baseline])
    pairs, alpha = len(differences), ALPHA / comparisons
    if pairs < 2:
        return Effect(differences, differences[0] if pairs else math.nan, math.nan, math.nan, math.nan)
    mean, error = differences.mean(), stats.sem(differences)
    critical = stats.t.ppf(1 - alpha / 2, pairs - 1)
    shift = optimize.brentq(
        lambda shift: stats.nct.sf(critical, pairs - 1, shift) - POWER, 0, 2 * critical + 2
    )
    return Effect(differences, mean, mean - critical * error, mean + critical * error, shift * error)

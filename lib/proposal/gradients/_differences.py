"""A claimed gradient against central differences along some directions, with the differences' own error."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

RATIO = 3  # between one step and the next. Unlike 2, it makes their rounding errors independent.


class Claim(NamedTuple):
    """A claimed gradient for one input, as a vector of N reals, and W weighted sums of the M outputs."""

    outputs: Callable[[np.ndarray], np.ndarray]  # from (N,) to float64 (M,)
    x: np.ndarray  # (N,)
    weights: np.ndarray  # (W, M)
    gradient: np.ndarray  # (W, N)
    eps: float  # of the coarsest dtype involved

    def step(self, rung: int) -> float:
        """Rung 0 balances rounding against curvature, for a function of ordinary size."""
        return self.eps ** (1 / 3) * float(RATIO) ** rung

    def slopes(self, direction: np.ndarray, rung: int) -> tuple[np.ndarray, np.ndarray, float]:
        """The measured and the claimed slopes (W,) along `direction`, and the rounding in the first."""
        step = self.step(rung)
        with np.errstate(all="ignore"):
            high, low = ((self.x + sign * step * direction).astype(self.x.dtype) for sign in (1, -1))
            above, below = self.outputs(high), self.outputs(low)
            # The claim is for the move that was really made, so the input's rounding drops out.
            claimed = self.gradient @ (high.astype(np.float64) - low)
            rounding = 4 * self.eps * (np.linalg.norm(above[above != below]) + np.abs(above).max())
            if np.array_equal(high, low):
                rounding = np.inf
            return self.weights @ (above - below) / (2 * step), claimed / (2 * step), rounding / (2 * step)


class Comparison(NamedTuple):
    """A claim beside finite differences at one step, along D directions."""

    rung: int
    claimed: np.ndarray  # (D, W)
    excess: np.ndarray  # (D, W), the measured slope less the claimed
    doubt: float  # how far off a measured slope may be
    rounding: float  # the part of `doubt` that the outputs' last bits explain

    @property
    def measured(self) -> np.ndarray:
        return self.claimed + self.excess

    @property
    def size(self) -> float:
        return float(max(np.abs(self.claimed).max(), np.abs(self.measured).max()))

    @property
    def flat(self) -> bool:
        """The function is constant here, to rounding."""
        return bool(np.abs(self.measured).max() <= self.rounding and self.doubt <= 4 * self.rounding < np.inf)

    def disagrees(self, allowed: float) -> bool:
        return bool(np.abs(self.excess).max() > allowed + self.doubt)


def compare(claim: Claim, directions: np.ndarray, rtol: float) -> list[Comparison]:
    """The comparisons at every step that was tried, the surest first.

    The directions (D, N) must be alike. The error is judged from all, and so is not small by luck.
    """

    @cache
    def raw(rung: int) -> tuple[np.ndarray, np.ndarray, float]:
        measured, claimed, rounding = zip(*(claim.slopes(along, rung) for along in directions), strict=True)
        return np.subtract(measured, claimed), np.array(claimed), float(np.max(rounding))

    def at(rung: int) -> Comparison:
        with np.errstate(all="ignore"):
            # Richardson's extrapolation takes out the error that grows with the square of the step.
            finer, coarser = (
                short + (short - long) / (RATIO**2 - 1)
                for short, long in pairwise(raw(rung + offset)[0] for offset in (-1, 0, 1))
            )
            doubt = 3 * np.abs(finer - coarser).max() + raw(rung)[2]
        return Comparison(
            rung, raw(rung)[1], coarser, float(np.nan_to_num(doubt, nan=np.inf, posinf=np.inf)), raw(rung)[2]
        )

    def sharp(found: Comparison) -> bool:
        return found.doubt < rtol * found.size / 2

    tried = [best := at(0)]
    # Shorter steps serve near a kink or the edge of the domain, and where the function turns fast.
    while not sharp(best) and tried[-1].rung > -20 and not RATIO * tried[-1].rounding >= best.doubt < np.inf:
        tried.append(at(tried[-1].rung - 1))
        best = min(best, tried[-1], key=lambda found: found.doubt)
    # Longer ones rise above the rounding. They may step over what matters, so they must bear out the best.
    rung = 0
    while not sharp(best) and best.rung >= rung - 1 and claim.step(rung) < (1e3 if best.flat else 0.3):
        rung += 1
        longer = at(rung)
        if not np.abs(longer.excess - best.excess).max() <= best.doubt:
            break
        tried.append(longer)
        best = min(best, longer, key=lambda found: found.doubt)
    return sorted(tried, key=lambda found: found.doubt)


def likeliest_entry(claim: Claim, direction: np.ndarray, rung: int) -> int:
    """The entry where the claim is furthest from the differences along `direction`, found by halving."""

    def excess(part: range) -> float:
        along = np.zeros_like(direction)
        along[part.start : part.stop] = direction[part.start : part.stop]
        measured, claimed, _ = claim.slopes(along, rung)
        return float(np.abs(measured - claimed).max())

    part = range(len(direction))
    while len(part) > 1:
        part = max(part[: len(part) // 2], part[len(part) // 2 :], key=excess)
    return part.start

"""Whether the differences bear out a claimed gradient, refute it, or cannot tell."""

from typing import NamedTuple

import numpy as np

from proposal.gradients._differences import Claim, Comparison, compare, likeliest_entry

DIRECTIONS = 5
SUSPECTS = 3  # of the sampled entries, how many are looked at closely
# To pass, the differences must be able to see these shares of the gradient go wrong.
ANY_ERROR, ERROR_OF_SCALE = 0.1, 0.005
LONG_STEP = 0.05  # over more than this, a right gradient too can differ from the slope


class Refuted(NamedTuple):
    entry: int | None  # None where only whole directions show it
    claimed: float
    measured: float


class Undecided(NamedTuple):
    reason: str


def judge(claim: Claim, rtol: float, max_entries: int) -> Refuted | Undecided | None:
    """Test a claimed gradient. None means that it holds."""
    for row, entry in np.argwhere(~np.isfinite(claim.gradient))[:1]:
        measured = claim.slopes(_along(claim, entry, np.ones(1))[0], 0)[0][row] / _unit(claim)[entry]
        return Refuted(int(entry), claim.gradient[row, entry], measured)
    random = np.random.default_rng(0)
    shape = (DIRECTIONS, claim.x.size)
    # Random signs show an error anywhere. The gradient's own add up, and show a wrong scale far sooner.
    anywhere = random.uniform(0.5, 1.5, shape) * random.choice([-1, 1], shape) * _unit(claim)
    uphill = np.abs(anywhere) * np.where(claim.gradient[0] < 0, -1, 1)
    tried = [compare(claim, directions, rtol) for directions in (anywhere, uphill)]

    suspects = _suspects(claim, random.permutation(claim.x.size)[:max_entries], rtol)
    for directions, (best, *_) in zip((anywhere, uphill), tried, strict=True):
        if best.disagrees(0):
            suspects.append(
                likeliest_entry(claim, directions[np.abs(best.excess).max(axis=1).argmax()], best.rung)
            )
    staircase = any(_is_staircase(found, rtol) for found in tried)
    refuted = [found for entry in dict.fromkeys(suspects) if (found := _refute_entry(claim, entry, rtol))]
    if refuted and not staircase:
        return max(refuted, key=lambda found: abs(found.claimed - found.measured))
    if staircase:
        return Undecided("the gradient fits over long steps, but over short ones the function does not move")
    verdicts = [
        _of_directions(claim, *pair, rtol) for pair in zip(tried, (ANY_ERROR, ERROR_OF_SCALE), strict=True)
    ]
    return min(filter(None, verdicts), key=lambda verdict: isinstance(verdict, Undecided), default=None)


def _of_directions(
    claim: Claim, tried: list[Comparison], needed: float, rtol: float
) -> Refuted | Undecided | None:
    best = tried[0]
    # A constant function's gradient is itself only zero to rounding.
    if best.flat and max(best.doubt, np.abs(best.claimed).max()) <= min(
        rtol, 4 * best.rounding * max(claim.step(best.rung), 1)
    ):
        return None
    if best.disagrees(rtol * best.size):
        if any(found.disagrees(rtol * found.size) for found in tried if claim.step(found.rung) <= LONG_STEP):
            return Refuted(None, *_worst(best))
        return Undecided("the gradient disagrees over long steps, and rounding hides the short ones")
    if not best.doubt <= max(needed, 2 * rtol) * best.size < np.inf:
        return Undecided(f"a slope of {best.size:.2g} is known only to {best.doubt:.2g}")
    return None


def _unit(claim: Claim) -> np.ndarray:
    return np.maximum(np.abs(claim.x), 1).astype(np.float64)


def _along(claim: Claim, entry: int, lengths: np.ndarray) -> np.ndarray:
    directions = np.zeros((len(lengths), claim.x.size))
    directions[:, entry] = lengths * max(abs(float(claim.x[entry])), 1)
    return directions


def _allowed(claim: Claim, entry: int, rtol: float) -> float:
    """The error allowed in one entry.

    The largest slope counts too, since a small one may be a difference of large ones.
    """
    slopes = np.abs(claim.gradient).max(axis=0)
    return float(rtol * (slopes[entry] + 0.1 * slopes.max()) * max(abs(float(claim.x[entry])), 1))


def _suspects(claim: Claim, entries: np.ndarray, rtol: float) -> list[int]:
    """The few of `entries` that one quick difference each puts furthest out."""
    beyond = {}
    for entry in entries.tolist():
        measured, claimed, rounding = claim.slopes(_along(claim, entry, np.ones(1))[0], 0)
        beyond[entry] = np.abs(measured - claimed).max() - rounding - _allowed(claim, entry, rtol)
    return sorted((entry for entry in beyond if beyond[entry] > 0), key=lambda entry: -beyond[entry])[
        :SUSPECTS
    ]


def _refute_entry(claim: Claim, entry: int, rtol: float) -> Refuted | None:
    directions = _along(claim, entry, np.linspace(1, 0.53, DIRECTIONS))
    tried = compare(claim, directions, rtol)
    best = tried[0]
    if (
        not best.disagrees(_allowed(claim, entry, rtol))
        or claim.step(best.rung) > LONG_STEP
        or _is_staircase(tried, rtol)
    ):
        return None
    row = np.abs(best.excess[0]).argmax()
    return Refuted(
        entry,
        claim.gradient[row, entry],
        claim.gradient[row, entry] + best.excess[0, row] / directions[0, entry],
    )


def _is_staircase(tried: list[Comparison], rtol: float) -> bool:
    """Rounding inside the function looks just like a step function that has been given a surrogate."""
    best, *others = tried
    fits = any(found.doubt < found.size / 2 and not found.disagrees(rtol * found.size) for found in others)
    return best.flat and best.disagrees(rtol * best.size) and fits


def _worst(found: Comparison) -> tuple[float, float]:
    place = np.abs(found.excess).argmax()
    return found.claimed.flat[place], found.measured.flat[place]

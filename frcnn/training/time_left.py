"""How long training has yet to go, when the first sight of a view costs far more than a later one."""

import statistics
from collections import deque

WARM_UP = 2  # steps that compile, and so say nothing
TIMED_ALONE = 5
RECENT = 200


class TimeLeft:
    """While a feature cache fills, a few steps are timed with the loaders at rest, to tell the two apart."""

    def __init__(self, steps: int, first_sights: float = 0, to_score: float = 0) -> None:
        """Of the `steps` to go, about `first_sights` show new views. The evaluation's are `to_score` more."""
        self._left, self._first_sights, self._to_score = steps, first_sights, to_score
        self._done = 0
        self._alone: list[float] = []
        self._recent: deque[float] = deque(maxlen=RECENT)

    @property
    def wants_a_step_alone(self) -> bool:
        return self._first_sights > self._done >= WARM_UP and len(self._alone) < TIMED_ALONE

    def add(self, seconds: float, alone: float | None = None) -> None:
        """`seconds` include the wait for the batch, and `alone` does not."""
        self._done += 1
        self._left -= 1
        if alone is not None:
            self._alone.append(alone)
            self._recent.clear()  # the loaders' queue was full
        if self._done > WARM_UP:
            self._recent.append(seconds)
        if self._done - 1 < self._first_sights <= self._done:
            self._recent.clear()

    def seconds(self) -> float | None:
        if not self._recent or self.wants_a_step_alone:
            return None
        lately = statistics.fmean(self._recent)
        if self._done >= self._first_sights:
            return self._left * lately
        step = min(lately, statistics.median(self._alone))
        new_views = min(self._first_sights - self._done, self._left) + self._to_score
        return self._left * step + new_views * (lately - step)

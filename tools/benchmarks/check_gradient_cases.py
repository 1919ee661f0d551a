"""Functions with their derivatives worked by hand, and ways to get those wrong. All in NumPy."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Array = np.ndarray
SIZES = (6, 300, 20_000, 400_000)
DTYPES = ("float32", "float64")


def _softmax(x: Array) -> Array:
    weights = np.exp(x - x.max())
    return weights / weights.sum()


# Each function, and its gradient for an upstream gradient u.
FUNCTIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array, Array], Array]]] = {
    "tanh": (np.tanh, lambda x, u: u * (1 - np.tanh(x) ** 2)),
    "fast sine": (lambda x: np.sin(50 * x), lambda x, u: 50 * u * np.cos(50 * x)),
    "tiny exponential": (lambda x: 1e-8 * np.exp(x), lambda x, u: 1e-8 * u * np.exp(x)),
    "softmax": (_softmax, lambda x, u: _softmax(x) * (u - (u * _softmax(x)).sum())),
    "running sum": (np.cumsum, lambda x, u: np.cumsum(u[::-1])[::-1]),
    "mean square": (lambda x: np.mean(x * x), lambda x, u: 2 * u * x / x.size),
    "mean of ReLU": (lambda x: np.maximum(x, 0).mean(), lambda x, u: u * (x > 0) / x.size),
    "log-sum-exp": (lambda x: np.log(np.exp(x).sum()), lambda x, u: u * _softmax(x)),
    "norm": (lambda x: np.sqrt(np.sum(x * x)), lambda x, u: u * x / np.sqrt(np.sum(x * x))),
    "maximum": (np.max, lambda x, u: u * (x == x.max())),
}
# Each takes the right rule, x, u, and a place where the right gradient is not small.
MISTAKES: dict[str, Callable[[Callable, Array, Array, int], Array]] = {
    "missing": lambda rule, x, u, _: 0 * x,
    "negated": lambda rule, x, u, _: -rule(x, u),
    "doubled": lambda rule, x, u, _: 2 * rule(x, u),
    "2% too large": lambda rule, x, u, _: 1.02 * rule(x, u),
    "ignores upstream": lambda rule, x, u, _: rule(x, np.ones_like(u)),
    "shifted by one": lambda rule, x, u, _: np.roll(rule(x, u), 1),
    "half left out": lambda rule, x, u, place: rule(x, u) * (np.arange(x.size) % 2 != place % 2),
    "one entry left out": lambda rule, x, u, place: rule(x, u) * (np.arange(x.size) != place),
}


class Case(NamedTuple):
    function: str
    size: int
    dtype: str
    mistake: str | None

    def x(self) -> Array:
        return (
            np.random.default_rng([self.size, len(self.function)]).normal(size=self.size).astype(self.dtype)
        )

    def forward(self, x: Array) -> Array:
        return np.asarray(FUNCTIONS[self.function][0](x), self.dtype)

    def rule(self) -> Callable[[Array, Array], Array]:
        right, x = FUNCTIONS[self.function][1], self.x()
        random = np.random.default_rng(self.size)
        slopes = np.abs(right(x, random.uniform(1, 2, self.forward(x).shape)))
        place = int(random.choice(np.flatnonzero(slopes >= slopes.mean())))
        if self.mistake is None:
            return lambda x, u: np.asarray(right(x, u), self.dtype)
        return lambda x, u: np.asarray(MISTAKES[str(self.mistake)](right, x, u, place), self.dtype)


def cases(sizes: tuple[int, ...] = SIZES) -> Iterator[Case]:
    for size in sizes:
        for function in FUNCTIONS:
            for dtype in DTYPES:
                yield from (Case(function, size, dtype, mistake) for mistake in (None, *MISTAKES))

"""Seeded inputs on which every back end must give NumPy's indices. tools/check_gpu.py uses them too."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    threshold: float
    limit: int | None = None
    groups: np.ndarray | None = None

    def run(self, nms, backend):
        return nms(self.boxes, self.scores, self.threshold, self.limit, groups=self.groups, backend=backend)


def clustered(rng, count, spread=0.12):
    """Like an RPN's output: many near copies of a few boxes, of very different sizes."""
    objects = count // 25 + 1
    which = rng.integers(objects, size=count)
    centre, size = rng.uniform(0, 1000, (objects, 2))[which], np.exp(rng.uniform(2, 6, (objects, 2)))[which]
    centre = centre + size * rng.normal(0, spread, (count, 2))
    size = size * np.exp(rng.normal(0, spread, (count, 2)))
    return np.hstack([centre - size / 2, centre + size / 2]).astype(np.float32)


def scored(rng, boxes, threshold, limit=None, groups=None):
    scores = rng.normal(size=len(boxes)).astype(np.float32)
    return Case(np.ascontiguousarray(boxes, np.float32), scores, threshold, limit, groups)


def sizes_around_the_widths(rng):
    for width in (1, 4, 8, 16, 32, 64, 128, 200, 256, 512, 1024):
        for count in (width - 1, width, width + 1):
            yield scored(rng, clustered(rng, count), 0.5)


def thresholds(rng):
    for threshold in (0, 1e-30, 9e-4, 1e-3, 0.01, 0.3, 0.5, 0.7, 0.9, 1 - 2**-24, 1):
        boxes = clustered(rng, 600, spread=0.02 if threshold > 0.8 else 0.3)
        boxes[:50] = boxes[-50:]
        yield scored(rng, boxes, threshold)


def limits(rng):
    boxes = clustered(rng, 2100)
    for limit in (0, 1, 17, 128, 513, 10**12):
        yield scored(rng, boxes, 0.7, limit)
    # Nearly all are suppressed, so the limit is met only far down the ranking.
    yield scored(rng, np.vstack([np.tile(boxes[:3], (2000, 1)), boxes[:12]]), 0.7, 10)


def ties_and_orders(rng):
    boxes = clustered(rng, 1100)
    falling = np.sort(rng.integers(-20, 20, 1100))[::-1]
    nearly_falling = np.append(falling[1:], 99)
    signed_zeros = rng.choice([0.0, -0.0, 1e-45, -1e-45, 3e38, -3e38], 1100)
    for scores in (
        np.zeros(1100),
        rng.integers(3, size=1100),
        falling,
        falling[::-1],
        nearly_falling,
        signed_zeros,
    ):
        yield Case(boxes, scores.astype(np.float32), 0.5)


def exactly_at_the_threshold(rng):
    """Boxes on a coarse grid, where an IoU of exactly 1/2 or 1/4 is common."""
    corner = rng.integers(0, 12, (700, 2))
    boxes = np.hstack([corner, corner + rng.integers(1, 7, (700, 2))])
    for threshold in (0.5, np.nextafter(np.float32(0.5), np.float32(0)), 0.25):
        yield scored(rng, boxes, float(threshold))


def one_float_from_the_threshold(rng):
    """Pairs on the edge of each bound that the CPU's index relies on, nudged by a float or two."""
    for t in (0.3, 0.5, 0.7):
        wide, slide = (1 + 1 / t) / 2, (1 - t) / (1 + t)
        partners = [[0, 0, t, 1], [0, 0, 1 / t, 1], [0, 1 - 1 / t, 1, 1], [slide, 0, 1 + slide, 1]]
        partners += [[0, 0, wide, 1 / wide], [0, 0, t**0.5, t**0.5]]
        corner, size = np.tile(rng.uniform(-20, 20, (300, 2)), 2), np.tile(rng.uniform(5, 90, (300, 2)), 2)
        second = (corner + size * rng.choice(partners, 300)).astype(np.float32)
        second += np.spacing(second) * rng.integers(-1, 2, second.shape).astype(np.float32)
        boxes = np.vstack([corner + size * [0, 0, 1, 1], second])
        yield scored(rng, boxes, t, groups=np.tile(np.arange(300), 2))


def spreads_of_scores(rng):
    """For each way of sorting: even, crowded near 0, in close pairs, and too many for the buckets."""
    for count in (300, 4097):
        even = rng.uniform(-1, 1, count)
        pairs = np.resize(even[: count // 3], count) + 1e-7 * rng.normal(size=count)
        for scores in (even, even**41, pairs, even * 1e-38, even * 3e38):
            yield Case(clustered(rng, count), scores.astype(np.float32), 0.1)


def without_area(rng):
    boxes = clustered(rng, 700)
    boxes[0::7, 2] = boxes[0::7, 0]
    boxes[1::7, 3] = boxes[1::7, 1]
    boxes[2::7, ::2] = 0.0, -0.0
    boxes[3::7] = 0
    for threshold in (0, 0.5):
        yield scored(rng, boxes, threshold)
    yield scored(rng, np.zeros((40, 4)), 0)


def huge_and_tiny(rng):
    """Sides, areas and unions that overflow or underflow, and centres that are coarsely rounded."""
    boxes = clustered(rng, 300).astype(np.float64) - 500
    for scale in (1e-44, 1e-25, 3e-24, 1e-21, 1e-10, 1e8, 1e17, 2e35):
        yield scored(rng, boxes * scale, 0.5)
    yield scored(rng, boxes * [1e-30, 1e25, 1e-30, 1e25], 0.5)
    yield scored(rng, np.vstack([boxes * 1e-20, boxes, boxes * 1e15, [[-3e38, -3e38, 3e38, 3e38]] * 9]), 0.5)
    # Centres fall on halves, which float32 cannot hold here.
    corner = rng.integers(0, 24, (600, 2)) + 2**23
    yield scored(rng, np.hstack([corner, corner + 5]), 0.66)
    # Areas of one or two of the smallest floats: rounding lifts an IoU of 0.4 to 1.
    corner = rng.uniform(0, 8, (300, 2))
    yield scored(rng, np.hstack([corner, corner + rng.uniform(0.7, 1.4, (300, 2))]) * 2**-74.5, 0.7)
    # At the lowest thresholds a speck suppresses a box of a million times its area.
    corner = rng.uniform(0, 2e4, (300, 2))
    for threshold in (0, 1e-6):
        yield scored(rng, np.hstack([corner, corner + np.exp(rng.uniform(0, 9, (300, 1)))]), threshold)


def grouped(rng):
    boxes = clustered(rng, 1100)
    same_low_bits = [0, 64, 2**32, -(2**32), -(2**63), 2**63 - 1, -1]
    for groups in (rng.integers(5, size=1100), rng.integers(150, size=1100), rng.choice(same_low_bits, 1100)):
        yield scored(rng, boxes, 0.4, None, groups)
    yield scored(rng, boxes, 0.4, 100, rng.integers(5, size=1100))
    # So much is suppressed that the limit is met only at the second or third try, or never.
    for limit in (1, 20, 40, 600):
        yield scored(
            rng, boxes[rng.integers(30, size=1100) ** 3 // 2000], 0.4, limit, rng.integers(3, size=1100)
        )


def extreme_layouts(rng):
    yield scored(rng, np.tile([3, 4, 50, 60], (1100, 1)), 0.5)
    corner = np.indices((34, 34)).reshape(2, -1).T
    yield scored(rng, np.hstack([corner, corner + 1]), 0)
    # Every box is kept, and is a suspect of every other: the most that the kernels' lists must hold.
    yield scored(rng, np.tile([3, 4, 50, 60], (1100, 1)), 1)
    # In order already, so the kernels read whole rows in place. A fifth lie far from the rest.
    strays = clustered(rng, 1088)
    strays[::5] = strays[::5] * 1e3 + 1e8
    yield Case(strays, -np.arange(1088, dtype=np.float32), 0.5)
    # A chain: each box suppresses only the next, so every decision waits for the one before.
    chain = np.arange(1100)[:, None] * [1, 0, 1, 0] + [0, 0, 4, 4]
    yield Case(chain.astype(np.float32), -np.arange(1100, dtype=np.float32), 0.5)


FAMILIES = [
    sizes_around_the_widths,
    thresholds,
    limits,
    ties_and_orders,
    exactly_at_the_threshold,
    one_float_from_the_threshold,
    spreads_of_scores,
    without_area,
    huge_and_tiny,
    grouped,
    extreme_layouts,
]


def cases_of(family, seed=0):
    return list(family(np.random.default_rng(seed)))

"""The records of one image that users' code is given, in NumPy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Detections(NamedTuple):
    """One image's detections, best first.

    Examples:
        >>> found = frcnn.load("runs/pets").detect("photo.jpg")  # doctest: +SKIP
        >>> sure = found.boxes[found.scores > 0.5]  # doctest: +SKIP
    """

    boxes: NDArray[np.float32]  # (N, 4) as (x1, y1, x2, y2), in the pixels of the image as it was given
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.int64]  # (N,) positions in the run's class table, from 0
    names: list[str]  # (N,)


class Proposed(NamedTuple):
    """One image's proposals, best first."""

    boxes: NDArray[np.float32]  # (R, 4) as (x1, y1, x2, y2), in the pixels of the image as it was given
    scores: NDArray[np.float32]  # (R,) objectness, from 0 to 1


class Described(NamedTuple):
    """What the head makes of N given boxes."""

    features: NDArray[np.float32]  # (N, D), from which the classes and the deltas are predicted
    class_scores: NDArray[np.float32]  # (N, C + 1), which add up to 1, with the background last


class TrainingSample(NamedTuple):
    """A training image with its ground truth, as a function in `train.augment` takes and returns it.

    Examples:
        >>> def darker(sample, rng, draw):
        ...     return sample._replace(image=(sample.image * rng.uniform(0.5, 1)).astype("uint8"))
    """

    image: NDArray[np.uint8]  # (H, W, 3) RGB, at the size of its file
    boxes: NDArray[np.float32]  # (G, 4) as (x1, y1, x2, y2), in those pixels
    labels: NDArray[np.int32]  # (G,) positions in the run's class table, from 0
    crowd: NDArray[np.bool_]  # (G,) which are regions to ignore, and not objects

"""A dataset in memory: annotations only, with the pixels left on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]  # (height, width, 3) RGB


class Category(NamedTuple):
    """A row of a class table. A label is a position in that table."""

    id: int | str  # the user's own, used in saved detections
    name: str


@dataclass(frozen=True, slots=True)
class Example:
    """One image and its usable boxes."""

    id: int | str  # the user's own, used in saved detections
    name: str  # for messages
    source: Path | Image  # a file, or the pixels of a generated scene
    size: tuple[int, int]  # (height, width) of the decoded image
    boxes: NDArray[np.float32]  # (G, 4) inside the image, each with area
    labels: NDArray[np.int32]  # (G,)
    crowd: NDArray[np.bool_]  # (G,) a region to ignore, not an object


@dataclass(frozen=True)
class Split:
    """The examples of one split."""

    name: str
    classes: tuple[Category, ...]
    examples: Sequence[Example]

"""Running a detector over a whole split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from frcnn.data.images import pixels
from frcnn.data.records import Example, Image
from frcnn.detections import Detections
from frcnn.drawing import draw_boxes
from frcnn.inference.predictor import Predictor


class Outputs(NamedTuple):
    """One entry for each example."""

    detections: list[Detections]
    proposals: list[NDArray[np.float32]]


def detect_all(predictor: Predictor, examples: Sequence[Example], progress: bool = True) -> Outputs:
    shown = tqdm(examples, "Detecting", unit="image", leave=False, disable=None if progress else True)
    found = [predictor._detect_and_propose(pixels(example)) for example in shown]
    return Outputs([detections for detections, _ in found], [proposals for _, proposals in found])


def draw_detections(image: Image, found: Detections, min_score: float) -> Image:
    rows = np.flatnonzero(found.scores >= min_score)
    captions = [f"{found.names[row]} {found.scores[row]:.2f}" for row in rows]
    return draw_boxes(image, found.boxes[rows], captions, found.labels[rows])

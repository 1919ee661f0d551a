"""Running a detector over a whole split."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from frcnn.data.images import pixels
from frcnn.data.records import Example, Image
from frcnn.detections import Detections
from frcnn.drawing import draw_boxes, save_sheet
from frcnn.inference.predictor import Predictor

CONFIDENT = 0.5  # the score from which a detection is drawn
SHEET_IMAGES = 12


class Outputs(NamedTuple):
    """One entry for each example."""

    detections: list[Detections]
    proposals: list[NDArray[np.float32]]


def detect_all(predictor: Predictor, examples: Sequence[Example], progress: bool = True) -> Outputs:
    shown = tqdm(examples, "Detecting", unit="image", leave=False, disable=None if progress else True)
    found = [predictor._detect_and_propose(pixels(example)) for example in shown]
    return Outputs([detections for detections, _ in found], [proposals for _, proposals in found])


def draw_detections(image: Image, found: Detections, min_score: float = CONFIDENT) -> Image:
    rows = np.flatnonzero(found.scores >= min_score)
    captions = [f"{found.names[row]} {found.scores[row]:.2f}" for row in rows]
    return draw_boxes(image, found.boxes[rows], captions, found.labels[rows])


def save_detection_sheet(examples: Sequence[Example], detections: Sequence[Detections], path: Path) -> None:
    """Images spread evenly over the split, not picked for their results."""
    chosen = np.unique(np.linspace(0, len(examples) - 1, SHEET_IMAGES).astype(int))
    save_sheet([draw_detections(pixels(examples[i]), detections[i]) for i in chosen], path)

"""A detector ready for use on arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from frcnn.config import Config
from frcnn.data.records import Category, Image
from frcnn.detections import Detections
from frcnn.errors import InputError
from frcnn.inference.graph import IMAGE_SPEC, find
from frcnn.model.detector import Detector
from frcnn.runs.checkpoints import read_weights
from frcnn.runs.folder import Run


class Predictor:
    """What `frcnn.load` returns. `detect` and `class_names` are its public members."""

    def __init__(self, detector: Detector, classes: Sequence[Category], config: Config) -> None:
        self.class_names = [category.name for category in classes]
        self._find = tf.function(lambda image: find(detector, image, config), [IMAGE_SPEC], autograph=False)

    def detect(self, rgb_image: Image) -> Detections:
        """The objects in a uint8 image of shape (height, width, 3), best first, in that image's pixels."""
        return self._detect_and_propose(rgb_image)[0]

    def _detect_and_propose(self, rgb_image: Image) -> tuple[Detections, NDArray[np.float32]]:
        image = np.asarray(rgb_image)
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise InputError(
                f"detect takes a uint8 RGB array of shape (height, width, 3), not {image.dtype} of shape {image.shape}"
            )
        boxes, scores, labels, proposals = (tensor.numpy() for tensor in self._find(image))
        return Detections(boxes, scores, labels, [self.class_names[label] for label in labels]), proposals


def load_detector(run: Run, checkpoint: str = "last") -> Detector:
    weights = read_weights(run.path, checkpoint)
    detector = Detector(run.config.model, len(run.classes))
    restore(detector, weights, run.path)
    return detector


def restore(detector: Detector, weights: dict[str, np.ndarray], source: Path) -> None:
    """Set every weight of `detector`, or say which does not fit."""
    have = {name: value.shape for name, value in weights.items()}
    need = {name: tuple(weight.shape) for name, weight in detector.named_weights().items()}
    if misfits := sorted(name for name in have | need if have.get(name) != need.get(name)):
        name = misfits[0]
        raise InputError(
            f"{source}: the checkpoint does not fit the model settings. {name} has shape {have.get(name)} "
            f"in the checkpoint and {need.get(name)} in the model"
        )
    detector.assign(weights)

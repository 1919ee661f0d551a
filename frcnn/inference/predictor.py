"""A detector ready for use on arrays."""

from collections.abc import Sequence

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
from proposal import resolve_backend


class Predictor:
    """What `frcnn.load` returns. `detect` and `class_names` are its public members."""

    def __init__(self, detector: Detector, classes: Sequence[Category], config: Config) -> None:
        resolve_backend(config.proposals.backend)  # to raise here, and not inside a PyFunc
        self.class_names = [category.name for category in classes]
        self._find = tf.function(lambda image: find(detector, image, config), [IMAGE_SPEC], autograph=False)

    def detect(self, rgb_image: Image) -> Detections:
        """The objects in a uint8 image of shape (height, width, 3), best first, in that image's pixels."""
        return self._detect_and_propose(rgb_image)[0]

    def _detect_and_propose(self, rgb_image: Image) -> tuple[Detections, NDArray[np.float32]]:
        image = np.asarray(rgb_image)
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise InputError(
                f"detect takes a uint8 RGB array of shape (height, width, 3), "
                f"not {image.dtype} of shape {image.shape}"
            )
        boxes, scores, labels, proposals = (tensor.numpy() for tensor in self._find(image))
        return Detections(boxes, scores, labels, [self.class_names[label] for label in labels]), proposals


def load_detector(run: Run, checkpoint: str = "last") -> Detector:
    weights = read_weights(run.path, checkpoint)
    detector = Detector(run.config.model, len(run.classes))
    detector.restore(weights, run.path)
    return detector


def load_predictor(run: Run, checkpoint: str = "last") -> Predictor:
    return Predictor(load_detector(run, checkpoint), run.classes, run.config)

"""A detector ready for use on images."""

import os
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from frcnn.custom_code.errors import custom_code_errors
from frcnn.custom_code.tracing import run_or_explain
from frcnn.data.images import read_image
from frcnn.data.records import Category, Image
from frcnn.detections import Detections, Proposed
from frcnn.errors import InputError, input_errors
from frcnn.inference.graph import IMAGE_SPEC, find, propose
from frcnn.method.hooks import Method
from proposal import resolve_backend

Picture = Image | str | os.PathLike[str]


class Predictor:
    """What `frcnn.load` returns. `detect`, `propose` and `class_names` are its public members.

    An image is a uint8 RGB array of shape (height, width, 3), or the path of a file, which is turned as its
    EXIF data says. A list of them gives a list.
    """

    def __init__(self, method: Method, classes: Sequence[Category]) -> None:
        resolve_backend(method.settings.proposals.backend)  # to raise here, and not inside a PyFunc
        self.class_names = [category.name for category in classes]
        self._method = method
        self._find = tf.function(lambda image: find(method, image), [IMAGE_SPEC], autograph=False)
        self._propose = tf.function(lambda image: propose(method, image), [IMAGE_SPEC], autograph=False)

    @overload
    def detect(self, rgb_image: Picture) -> Detections: ...
    @overload
    def detect(self, rgb_image: list[Picture]) -> list[Detections]: ...
    def detect(self, rgb_image: Any) -> Any:
        """The objects in an image, best first, in that image's pixels."""
        return _for_each(rgb_image, lambda image: self._detect_and_propose(image)[0])

    @overload
    def propose(self, rgb_image: Picture) -> Proposed: ...
    @overload
    def propose(self, rgb_image: list[Picture]) -> list[Proposed]: ...
    def propose(self, rgb_image: Any) -> Any:
        """The proposals that the head is given, best first, in the image's pixels."""
        return _for_each(rgb_image, lambda image: Proposed(*self._run(self._propose, image)))

    def _detect_and_propose(
        self, rgb_image: Image, graph: Any = None, *maps: np.ndarray
    ) -> tuple[Detections, NDArray[np.float32]]:
        boxes, scores, labels, proposals = self._run(graph or self._find, rgb_image, *maps)
        return Detections(boxes, scores, labels, [self.class_names[label] for label in labels]), proposals

    def _run(self, graph: Any, image: Image, *maps: np.ndarray) -> list[np.ndarray]:
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise InputError(
                f"detect takes a uint8 RGB array of shape (height, width, 3), or a path, "
                f"not {image.dtype} of shape {image.shape}"
            )
        with input_errors(), custom_code_errors(self._method.settings.custom_code):
            found = run_or_explain(
                lambda: graph(image, *maps), lambda: graph.python_function(*map(tf.constant, (image, *maps)))
            )
        return [tensor.numpy() for tensor in found]


def _for_each(images: Any, function: Callable[[Image], Any]) -> Any:
    # Nested lists of numbers are one image, as they are to NumPy.
    if isinstance(images, list | tuple) and not any(isinstance(item, list | tuple) for item in images[:1]):
        return [_for_each(image, function) for image in images]
    if isinstance(images, str | os.PathLike):
        with input_errors():
            images = read_image(os.fspath(images))
    return function(np.asarray(images))

"""A detector ready for use on images."""

import os
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from frcnn.batches.batch import Batch
from frcnn.custom_code.errors import custom_code_errors
from frcnn.custom_code.tracing import run_or_explain
from frcnn.data.bit_depth import scale_of
from frcnn.data.headers import read_header
from frcnn.data.images import read_image
from frcnn.data.records import Category, Example, Image, Scale
from frcnn.detections import Described, Detections, Proposed
from frcnn.errors import InputError, input_errors
from frcnn.inference.graph import IMAGE_SPEC, INFO_SPEC, NO_INFO, ImageInfo, describe, find, propose
from frcnn.method.hooks import Method
from frcnn.method.proposals import chooses_for_itself
from frcnn.method.records import Prediction
from frcnn.method.second_stage import predict_at
from frcnn.method.state import PassState, restored
from proposal import resolve_backend

Picture = Image | str | os.PathLike[str]


class Predictor:
    """What `frcnn.load` returns. `class_names` lists the names of the labels.

    An image is a uint8 RGB array of shape (height, width, 3), or the path of a file, which is turned as its
    EXIF data says. A list of them gives a list.
    """

    def __init__(self, method: Method, classes: Sequence[Category], eager: bool = False) -> None:
        resolve_backend(method.settings.proposals.backend)  # to raise here, and not inside a PyFunc
        self.class_names = [category.name for category in classes]
        self._method = method
        self._scale = scale_of(method.settings.data.bit_depth, method.settings.data.pixel_range)
        self._eager, self._state = eager, PassState(method.detector).variables
        self._finds: dict[int, Any] = {}
        self._propose = self._graph(propose, INFO_SPEC)
        self._describe = self._graph(describe, tf.TensorSpec((None, 4)))

    @overload
    def detect(self, rgb_image: Picture) -> Detections: ...
    @overload
    def detect(self, rgb_image: list[Picture]) -> list[Detections]: ...
    def detect(self, rgb_image: Any) -> Any:
        """The objects in an image, best first, in that image's pixels."""
        return _for_each(rgb_image, self._detect_in, self._scale)

    @overload
    def propose(self, rgb_image: Picture) -> Proposed: ...
    @overload
    def propose(self, rgb_image: list[Picture]) -> list[Proposed]: ...
    def propose(self, rgb_image: Any) -> Any:
        """The proposals that the head is given, best first, in the image's pixels."""

        def of_one(image: Image, path: str | None) -> Proposed:
            boxes, logits = self._run(self._propose, image, image_info(self._method, image, path))
            return Proposed(boxes, tf.sigmoid(logits).numpy())

        return _for_each(rgb_image, of_one, self._scale)

    def describe(self, rgb_image: Picture, boxes: ArrayLike) -> Described:
        """The features and the class scores of any boxes (N, 4), in the pixels of one image.

        The features are the head's last hidden layer. A custom `predict` may give its own, as the extra
        "features". Without that they are the mean of the pooled grid.
        """
        if isinstance(rgb_image, list | tuple):
            raise InputError("describe takes one image, with its boxes")
        try:
            rows = np.asarray(boxes, np.float32) if np.size(boxes) else np.zeros((0, 4), np.float32)
        except (ValueError, TypeError) as error:
            raise InputError(f"describe takes an array of boxes (N, 4): {error}") from None
        if rows.shape[1:] != (4,) or not np.isfinite(rows).all() or (rows[:, 2:] < rows[:, :2]).any():
            raise InputError(f"describe takes finite boxes (N, 4) as (x1, y1, x2, y2), and got {rows!r:.200}")

        def of_one(image: Image, path: str | None) -> Described:
            padded = rows if len(rows) else np.zeros((1, 4), np.float32)  # RoIAlign needs a box
            return Described(*(x[: len(rows)] for x in self._run(self._describe, image, padded)))

        return _for_each(rgb_image, of_one, self._scale)

    def predict(self, batch: Batch, regions: tf.Tensor) -> Prediction:
        """In a hook, as a frozen teacher: the prediction for regions (B, R, 4) of a training batch's images.

        Its `pyramid.maps` are the teacher's. No gradient reaches the teacher's weights, or the regions.
        """
        method = self._method
        rpn = method.detector.first_stage(
            batch.images, batch.sizes, method.score_anchors, (), batch.image_ids
        )
        features = rpn.features._replace(
            maps=[tf.stop_gradient(x) for x in rpn.features.maps], base=tf.stop_gradient(rpn.features.base)
        )
        said = predict_at(method, features, tf.stop_gradient(regions))
        logits, deltas, extras = tf.nest.map_structure(
            tf.stop_gradient, (said.logits, said.deltas, said.extras)
        )
        return said._replace(logits=logits, deltas=deltas, extras=extras)

    def _graph(self, function: Callable[..., Any], *specs: Any) -> Any:
        """`function` of the method, an image and further inputs."""

        def of_inputs(image: tf.Tensor, *others: Any) -> Any:
            return function(self._method, image, *others)

        return tf.function(of_inputs, [IMAGE_SPEC, *specs], autograph=False)

    def _finding(self, maps: Sequence[tf.TensorSpec] = ()) -> Any:
        """The graph that detects, from the pixels or from the backbone's maps."""
        if len(maps) not in self._finds:
            self._finds[len(maps)] = self._graph(find, INFO_SPEC, list(maps))
        return self._finds[len(maps)]

    def _detect_in(self, image: Image, path: str | None) -> Detections:
        return self._detect_and_propose(image, image_info(self._method, image, path))[0]

    def _detect_and_propose(
        self, rgb_image: Image, info: ImageInfo, *maps: np.ndarray
    ) -> tuple[Detections, NDArray[np.float32]]:
        """`maps` are the backbone's, where those are already known."""
        graph = self._finding([tf.TensorSpec((1, None, None, x.shape[3]), x.dtype) for x in maps])
        boxes, scores, labels, proposals = self._run(graph, rgb_image, info, list(maps))
        return Detections(boxes, scores, labels, [self.class_names[label] for label in labels]), proposals

    def _run(self, graph: Any, *inputs: Any) -> list[np.ndarray]:
        """Any state of the method is put back, so that a result depends on its image alone."""

        def eagerly() -> Any:
            return graph.python_function(*tf.nest.map_structure(tf.constant, inputs))

        with input_errors(), custom_code_errors(self._method.settings.custom_code), restored(self._state):
            found = eagerly() if self._eager else run_or_explain(lambda: graph(*inputs), eagerly)
        return [tensor.numpy() for tensor in found]


def image_info(method: Method, image: Image, origin: Example | str | None) -> ImageInfo:
    """What the graph is told of an image from a dataset, from a file, or from nowhere."""
    info = NO_INFO
    if isinstance(origin, Example):
        info = info._replace(image_id=str(origin.id).encode(errors="replace"))
    if chooses_for_itself(method):  # by its pixels, so that `detect` and `evaluate` agree
        checksum = zlib.crc32(np.ascontiguousarray(image).data)
        info = info._replace(seeds=np.array([method.settings.train.seed, checksum], np.int64))
    if method._source is not None:
        source = method._source
        rows = source.of_example(origin) if isinstance(origin, Example) else source.of_image(image, origin)
        info = info._replace(proposals=rows)
    return info._replace(image_id=tf.constant(info.image_id))


def _for_each(images: Any, function: Callable[[Image, str | None], Any], scale: Scale) -> Any:
    # Nested lists of numbers are one image, as they are to NumPy.
    if isinstance(images, list | tuple) and not any(isinstance(item, list | tuple) for item in images[:1]):
        return [_for_each(image, function, scale) for image in images]
    path = os.fspath(images) if isinstance(images, str | os.PathLike) else None
    with input_errors():
        image = np.asarray(images) if path is None else read_image(path, scale=scale)
        if path is not None and read_header(Path(path)).has_more:
            warnings.warn(
                f"Only the first frame or page of {path} is read. `frcnn detect` reads all", stacklevel=3
            )
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise InputError(
            f"detect takes a uint8 RGB array of shape (height, width, 3), or a path, "
            f"not {image.dtype} of shape {image.shape}"
        )
    return function(image, path)

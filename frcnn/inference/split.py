"""Running a detector over a whole split."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm import tqdm

from frcnn.batches.batch import LoadedAhead
from frcnn.data.images import pixels
from frcnn.data.records import Example, Image
from frcnn.detections import Detections
from frcnn.display.drawing import draw_boxes
from frcnn.features.frozen import FrozenFeatures, frozen_features
from frcnn.features.store import cache_folder, is_store
from frcnn.inference.graph import IMAGE_SPEC, INFO_SPEC, find, scale_and_pad
from frcnn.inference.predictor import Predictor, image_info
from frcnn.method.hooks import Method


class Outputs(NamedTuple):
    """One entry for each example."""

    detections: list[Detections]
    proposals: list[NDArray[np.float32]]


def features_for_scoring(method: Method) -> FrozenFeatures | None:
    """The run's cache, if it is on this machine. A stranger's run must not choose a new folder to fill."""
    train = method.settings.train
    if train.feature_cache and is_store(cache_folder(train.feature_cache)):
        return frozen_features(method.detector, train, method.settings.test.tile)
    return None


def detect_all(
    predictor: Predictor,
    examples: Sequence[Example],
    features: FrozenFeatures | None = None,
    progress: bool = True,
) -> Outputs:
    method, graph = predictor._method, None
    if features:
        signature = [IMAGE_SPEC, INFO_SPEC, *features.specs]
        graph = tf.function(
            lambda image, info, *maps: find(method, image, info, maps), signature, autograph=False
        )
    inputs = load_inputs(method, examples, features, "Detecting" if progress else None)
    found = [predictor._detect_and_propose(image, info, graph, *maps) for image, info, *maps in inputs]
    return Outputs([detections for detections, _ in found], [proposals for _, proposals in found])


def load_inputs(
    method: Method, examples: Sequence[Example], features: FrozenFeatures | None, title: str | None
) -> Iterator[list[Any]]:
    """`inputs_of` each example, loaded ahead. A `title` brings a progress bar."""

    def load(number: int) -> list[Any]:
        return inputs_of(method, examples[number], features)

    with closing(LoadedAhead(load, range(len(examples)), min(method.settings.train.workers, 2))) as loaded:
        yield from tqdm(
            loaded, title, len(examples), unit="image", leave=False, disable=None if title else True
        )


def inputs_of(method: Method, example: Example, features: FrozenFeatures | None) -> list[Any]:
    """An example's pixels, its `ImageInfo`, and any maps from `features`."""
    image, test = pixels(example), method.settings.test
    info = image_info(method, image, example)
    if features is None:
        return [image, info]
    maps = features.of_test_image(example, test, lambda read: scale_and_pad(tf.constant(read), test))
    return [image, info, *(x[None] for x in maps)]


def draw_detections(image: Image, found: Detections, min_score: float) -> Image:
    rows = np.flatnonzero(found.scores >= min_score)
    captions = [f"{found.names[row]} {found.scores[row]:.2f}" for row in rows]
    return draw_boxes(image, found.boxes[rows], captions, found.labels[rows])

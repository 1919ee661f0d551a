"""A wholly frozen backbone, run on one image at a time, ahead of the step and through any cache."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from frcnn.batches.plan import Size, View
from frcnn.batches.transforms import view_image
from frcnn.data.images import pixels
from frcnn.data.records import Example, Image
from frcnn.disk.array_files import array_digest
from frcnn.errors import InputError
from frcnn.features.store import Store, cache_folder
from frcnn.model.detector import Detector
from frcnn.model.tiles import maps_by_tiles
from frcnn.settings.inference import InferenceSettings
from frcnn.settings.train import TrainSettings

FORMAT = 3  # raise it when the same key would no longer give the same entry


class FrozenFeatures:
    def __init__(self, detector: Detector, settings: TrainSettings, tile: int | None) -> None:
        """`tile` is for the test images."""
        self._detector, self._mirror = detector, settings.mirror_features
        folder = settings.feature_cache
        self.store = Store(cache_folder(folder), settings.feature_cache_gb) if folder else None
        self._traced = {tile: self._trace(tile) for tile in {None, tile}}
        self.specs = tuple(
            tf.TensorSpec((1, None, None, x.shape[3]), x.dtype) for x in self._traced[None].outputs
        )

    def of_view(self, example: Example, view: View) -> tuple[Image, list[np.ndarray]]:
        """A training view's pixels, and its maps (height, width, channels)."""
        if view.flip and self._mirror:
            left = view.scaled[1] - view.size[1] - view.corner[1]
            image, maps = self.of_view(example, view._replace(flip=False, corner=(view.corner[0], left)))
            return np.asarray(cv2.flip(image, 1), np.uint8), [x[:, ::-1] for x in maps]

        def compute() -> list[np.ndarray]:
            # The pixels are kept too, since decoding a large photograph takes longer than a step.
            image = view_image(pixels(example), view)
            return [image, *self._maps(_padded(image), view.size)]

        image, *maps = self._remembered(example, ("train", *view[1:]), compute)
        return image, maps

    def of_test_image(
        self, example: Example, test: InferenceSettings, scale: Callable[[Image], tuple[Any, Any]]
    ) -> list[np.ndarray]:
        """`scale(image)` gives the canvas and the size, by `test`."""
        how = "test", test.short_side, test.max_side, test.stretch, test.tile
        return self._remembered(example, how, lambda: self._maps(*scale(pixels(example)), test.tile))

    def of_new_image(self, canvas: Any, size: Size, tile: int | None) -> list[np.ndarray]:
        """The maps of a scaled test image, without the cache."""
        return self._maps(canvas, size, tile)

    def _remembered(
        self, example: Example, how: tuple[Any, ...], compute: Callable[[], list[np.ndarray]]
    ) -> list[np.ndarray]:
        if self.store is None or example.is_augmented:
            return compute()
        content = example.identity.digest.hex() if example.identity else array_digest(pixels(example))
        key = (self._identity, content, example.upright, example.scale, how)
        return self.store.get(hashlib.sha256(repr(key).encode()).hexdigest()[:32], compute)

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        """The weights, and the output for a fixed image, which also tells apart code and precision."""
        noise = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
        probe = self._maps(_padded(view_image(noise, View(0, True, (60, 90), (0, 0), (60, 90)))), (60, 90))
        weights = (np.asarray(weight) for weight in self._detector.backbone.weights)
        return FORMAT, cv2.__version__, tf.__version__, array_digest(*weights, *probe)

    def _maps(self, canvas: Any, size: Size, tile: int | None = None) -> list[np.ndarray]:
        return [x.numpy()[0] for x in self._traced[tile](tf.constant(canvas), tf.reshape(size, [2]))]

    def _trace(self, tile: int | None) -> Any:
        def backbone(canvas: tf.Tensor, size: tf.Tensor) -> list[tf.Tensor]:
            maps = maps_by_tiles(self._detector.backbone_maps, canvas, size, tile)
            # NumPy has no bfloat16.
            return [tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x for x in maps]

        signature = [tf.TensorSpec((1, None, None, 3), tf.float32), tf.TensorSpec((2,), tf.int32)]
        return tf.function(backbone, signature, autograph=False).get_concrete_function()


def frozen_features(
    detector: Detector, settings: TrainSettings, tile: int | None = None
) -> FrozenFeatures | None:
    """The frozen backbone's features.

    None where the backbone runs inside the step. Call it once the weights are loaded.
    """
    if detector.has_frozen_backbone and (settings.feature_cache or settings.mirror_features):
        return FrozenFeatures(detector, settings, tile)
    if settings.feature_cache:
        trained = next(weight.name for weight in detector.backbone.weights if weight.trainable)
        raise InputError(
            f"train.feature_cache needs a wholly frozen backbone, but {trained} is trained. "
            "Set model.frozen_stages=5, or train.feature_cache=null"
        )
    return None


def _padded(image: Image) -> np.ndarray:
    height, width = image.shape[:2]
    return np.pad(image, [(0, -height % 32), (0, -width % 32), (0, 0)])[None].astype(np.float32)

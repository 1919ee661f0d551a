"""Regions to a head's prediction. Training, testing and the diagnostics all come through here."""

from typing import NamedTuple

import tensorflow as tf

from frcnn.method.hooks import Method
from frcnn.method.records import Prediction, Pyramid
from frcnn.model.features import Features
from frcnn.model.roi_align import Pooled


class Regions(NamedTuple):
    """R regions, with a tensor for each use that a head makes of them.

    Each use is a path by which a gradient can return to the proposals, so each can be closed alone.
    """

    sampled_at: tf.Tensor  # (B, R, 4) where RoIAlign samples
    measured_from: tf.Tensor  # (B, R, 4) the same boxes, as the origin of the deltas and their targets
    valid: tf.Tensor  # (B, R)
    objectness: tf.Tensor | None = None  # (B, R) logits, for which the pooled features get a gradient

    @classmethod
    def at(cls, boxes: tf.Tensor, valid: tf.Tensor) -> "Regions":
        return cls(boxes, boxes, valid)


def predict(method: Method, stage: str, features: Features, regions: Regions) -> Prediction:
    """RoIAlign, and then the head of `stage`."""

    def pool(boxes: tf.Tensor) -> Pooled:
        pooled = method.detector.pool(features, boxes)
        return pooled if regions.objectness is None else _gated(pooled, regions.objectness)

    pyramid = Pyramid(features.maps, pool, features.image_sizes, features.image_ids, bool(features.training))
    logits, deltas = method.predict(pyramid, regions.sampled_at, stage)
    return Prediction(regions.measured_from, regions.valid, logits, deltas)


def _gated(pooled: Pooled, logits: tf.Tensor) -> Pooled:
    """`pooled` times exactly 1, with the gradient of a product with each region's objectness."""
    score = tf.sigmoid(logits)[..., None]
    one = 1 + (score - tf.stop_gradient(score))
    return Pooled(
        pooled.grid * one[..., None, None], None if pooled.summary is None else pooled.summary * one
    )

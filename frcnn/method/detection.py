"""From a head's prediction for one image to its detections."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

import proposal
from frcnn.method.records import Prediction
from frcnn.model.head import DELTA_WEIGHTS
from frcnn.settings.config import Config
from frcnn.settings.inference import InferenceSettings
from proposal.tf_boxes import clip, decode, iou

MIN_SIDE = 0.01  # of a detection, in the pixels of the scaled image


class ScoredBoxes(NamedTuple):
    """One image's N boxes, each with a class and a score."""

    boxes: tf.Tensor  # (N, 4)
    scores: tf.Tensor  # (N,)
    labels: tf.Tensor  # int64 (N,)

    def at(self, rows: tf.Tensor) -> "ScoredBoxes":
        """The boxes at the indices `rows`."""
        return ScoredBoxes(*(tf.gather(field, rows) for field in self))


def score_boxes(prediction: Prediction, size: tf.Tensor, min_score: float) -> ScoredBoxes:
    """A box for each pair of region and class that scores above `min_score`, clipped to the image.

    Args:
        prediction: A head's, with B = 1.
        size: (2,), the scaled image's height and width.
        min_score: From 0 to 1.

    Examples:
        >>> class SureOnly(frcnn.Method):
        ...     def detections(self, predictions, proposals, size):
        ...         scored = score_boxes(predictions["head"], size, 0.5)
        ...         return suppress(scored, self.settings, self.detector.portable)
    """
    regions, valid, logits, deltas = (field[0] for field in prediction[:4])
    scores = tf.nn.softmax(logits)[:, :-1]
    pairs = tf.where((scores > min_score) & valid[:, None])
    boxes = clip(decode(tf.gather_nd(deltas, pairs) / DELTA_WEIGHTS, tf.gather(regions, pairs[:, 0])), size)
    large = tf.where(tf.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]) >= MIN_SIDE)[:, 0]
    return ScoredBoxes(boxes, tf.gather_nd(scores, pairs), pairs[:, 1]).at(large)


def suppress(scored: ScoredBoxes, settings: Config, portable: bool = False) -> ScoredBoxes:
    """NMS within each class, and then any box voting. `score_boxes` has an example.

    Args:
        scored: One image's candidates.
        settings: The run's, whose `test` group has the thresholds.
        portable: Use no py_func, as an export needs. Pass `self.detector.portable`.
    """
    test = settings.test
    rows = _nms_in_graph(scored, test) if portable else _nms(scored, test, settings.proposals.backend)
    kept = scored.at(rows)
    return kept if test.vote_iou is None else kept._replace(boxes=_vote(kept, scored, test.vote_iou))


def _vote(kept: ScoredBoxes, voters: ScoredBoxes, min_iou: float) -> tf.Tensor:
    """Each kept box as the mean, weighted by score, of its class's candidates that overlap it enough."""
    near = (iou(kept.boxes[:, None], voters.boxes) >= min_iou) & tf.equal(kept.labels[:, None], voters.labels)
    weights = voters.scores * tf.cast(near, tf.float32)
    # Not a matrix product: a GPU would take that in TF32, which rounds a coordinate by up to half a pixel.
    sums = [tf.reduce_sum(weights * side, axis=1) for side in tf.unstack(voters.boxes, 4, axis=1)]
    return tf.stack(sums, axis=1) / tf.reduce_sum(weights, axis=1, keepdims=True)


def _nms(scored: ScoredBoxes, test: InferenceSettings, backend: str) -> tf.Tensor:
    def in_numpy(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return proposal.nms(
            boxes, scores, test.iou_threshold, test.max_detections, groups=labels, backend=backend
        )

    return tf.ensure_shape(tf.numpy_function(in_numpy, list(scored), tf.int64, stateful=False), [None])


def _nms_in_graph(scored: ScoredBoxes, test: InferenceSettings) -> tf.Tensor:
    """Stock NMS has no groups, so each class moves to a tile of its own.

    The move rounds the coordinates. Tiles are laid out in two dimensions to keep that under 0.01 pixel.
    """
    tile = tf.cast(tf.stack([scored.labels % 32, scored.labels // 32] * 2, axis=1), tf.float32)
    moved = scored.boxes + tile * (test.max_side + 1.0)
    return tf.image.non_max_suppression(moved, scored.scores, test.max_detections, test.iou_threshold)

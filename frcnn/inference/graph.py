"""One image of any size to its detections, as TensorFlow ops."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import proposal
from frcnn.config import Config
from frcnn.model.detector import Detector, SecondStage
from frcnn.model.head import DELTA_WEIGHTS
from frcnn.settings.inference import InferenceSettings
from proposal.layer import ProposalLayer, clip, decode

IMAGE_SPEC = tf.TensorSpec((None, None, 3), tf.uint8, name="image")
RECALL_PROPOSALS = 1000  # proposal recall is measured up to this many, however few the head is given
MIN_SIDE = 0.01  # of a detection, in the pixels of the scaled image


class Found(NamedTuple):
    """Best first, in the pixels of the image as it was given."""

    boxes: tf.Tensor  # (N, 4)
    scores: tf.Tensor  # (N,)
    labels: tf.Tensor  # int64 (N,)
    proposals: tf.Tensor  # (R, 4)


def find(detector: Detector, image: tf.Tensor, config: Config, portable: bool = False) -> Found:
    """Detect in an RGB image. `portable` keeps to ops that can be exported, and so avoids py_func."""
    test = config.test
    canvas, size = scale_and_pad(image, test)
    rpn = detector.first_stage(canvas, size[None])
    limits = dataclasses.replace(
        config.proposals.config(),
        pre_nms_top_n=test.pre_nms_top_n,
        post_nms_top_n=max(test.post_nms_top_n, 0 if portable else RECALL_PROPOSALS),
    )
    layer = ProposalLayer(limits, implementation="graph" if portable else config.proposals.implementation)
    proposals = layer(rpn.logits, rpn.deltas, rpn.anchors, size[None], rpn.level_sizes)

    regions, valid = proposals.boxes[:, : test.post_nms_top_n], proposals.valid[0, : test.post_nms_top_n]
    head = detector.second_stage(detector.pool(rpn.features, regions, portable), images=1)
    for _ in range(test.head_passes - 1):
        regions = _refined(head, regions, size)
        head = detector.second_stage(detector.pool(rpn.features, regions, portable), images=1)
    boxes, scores, labels = _candidates(head, regions[0], valid, size, test)
    if portable:
        kept = _suppress_in_graph(boxes, scores, labels, test)
    else:
        kept = _suppress_natively(boxes, scores, labels, test, config.proposals.backend)

    final = (
        tf.gather(boxes, kept) if test.vote_iou is None else _vote(boxes, scores, labels, kept, test.vote_iou)
    )

    original = tf.shape(image)[:2]
    to_original = tf.gather(tf.cast(original, tf.float32) / tf.cast(size, tf.float32), [1, 0, 1, 0])
    return Found(
        clip(final * to_original, original),
        tf.gather(scores, kept),
        tf.gather(labels, kept),
        proposals.boxes[proposals.valid] * to_original,
    )


def scale_and_pad(image: tf.Tensor, test: InferenceSettings) -> tuple[tf.Tensor, tf.Tensor]:
    """A batch of one, scaled to the test size and padded to a multiple of 32, and its size before padding."""
    original = tf.cast(tf.shape(image)[:2], tf.float64)
    scale = tf.minimum(test.short_side / tf.reduce_min(original), test.max_side / tf.reduce_max(original))
    size = tf.maximum(tf.cast(original * scale, tf.int32), 1)
    padding = (size + 31) // 32 * 32 - size
    scaled = tf.image.resize(tf.cast(image[None], tf.float32), size)
    return tf.pad(scaled, [[0, 0], [0, padding[0]], [0, padding[1]], [0, 0]]), size


def _refined(head: SecondStage, regions: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Each region, moved to the box that the head gives for its likeliest class."""
    likeliest = tf.one_hot(tf.argmax(head.logits[0, :, :-1], axis=1), head.deltas.shape[2])
    deltas = tf.reduce_sum(head.deltas[0] * likeliest[:, :, None], axis=1)
    return clip(decode(deltas / DELTA_WEIGHTS, regions[0]), size)[None]


def _candidates(
    head: SecondStage, regions: tf.Tensor, valid: tf.Tensor, size: tf.Tensor, test: InferenceSettings
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The box, score and label of each pair of region and class that scores high enough."""
    scores = tf.nn.softmax(head.logits[0])[:, :-1]
    pairs = tf.where((scores > test.min_score) & valid[:, None])
    deltas = tf.gather_nd(head.deltas[0], pairs) / DELTA_WEIGHTS
    boxes = clip(decode(deltas, tf.gather(regions, pairs[:, 0])), size)
    large = tf.where(tf.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]) >= MIN_SIDE)[:, 0]
    pairs = tf.gather(pairs, large)
    return tf.gather(boxes, large), tf.gather_nd(scores, pairs), pairs[:, 1]


def _vote(
    boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor, kept: tf.Tensor, min_iou: float
) -> tf.Tensor:
    """Each kept box as the mean, weighted by score, of its class's candidates that overlap it enough."""
    low, high = boxes[:, :2], boxes[:, 2:]
    sides = tf.minimum(tf.gather(high, kept)[:, None], high) - tf.maximum(tf.gather(low, kept)[:, None], low)
    inter = tf.nn.relu(sides[:, :, 0]) * tf.nn.relu(sides[:, :, 1])
    area = (high - low)[:, 0] * (high - low)[:, 1]
    iou = inter / (tf.gather(area, kept)[:, None] + area - inter)
    voters = (iou >= min_iou) & tf.equal(tf.gather(labels, kept)[:, None], labels)
    weights = scores * tf.cast(voters, tf.float32)
    return (weights @ boxes) / tf.reduce_sum(weights, axis=1, keepdims=True)


def _suppress_natively(
    boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor, test: InferenceSettings, backend: str
) -> tf.Tensor:
    def suppress(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return proposal.nms(
            boxes, scores, test.iou_threshold, test.max_detections, groups=labels, backend=backend
        )

    return tf.ensure_shape(tf.numpy_function(suppress, [boxes, scores, labels], tf.int64), [None])


def _suppress_in_graph(
    boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor, test: InferenceSettings
) -> tf.Tensor:
    """Stock NMS has no groups, so each class moves to a tile of its own.

    The move rounds the coordinates. Tiles are laid out in two dimensions to keep that under 0.01 pixel.
    """
    tile = tf.cast(tf.stack([labels % 32, labels // 32] * 2, axis=1), tf.float32)
    moved = boxes + tile * (test.max_side + 1.0)
    return tf.image.non_max_suppression(moved, scores, test.max_detections, test.iou_threshold)

"""One image of any size to its detections, as TensorFlow ops."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from frcnn.method.detection import ScoredBoxes
from frcnn.method.forward import chooses_for_itself, proposal_layer
from frcnn.method.hooks import Method
from frcnn.method.second_stage import Regions, predict
from frcnn.model.detector import FirstStage
from frcnn.settings.inference import InferenceSettings
from proposal.layer import PaddedProposals
from proposal.tf_boxes import clip

IMAGE_SPEC = tf.TensorSpec((None, None, 3), tf.uint8, name="image")
RECALL_PROPOSALS = 1000  # proposal recall is measured up to this many, however few the head is given


class Found(NamedTuple):
    """Best first, in the pixels of the image as it was given."""

    boxes: tf.Tensor  # (N, 4)
    scores: tf.Tensor  # (N,)
    labels: tf.Tensor  # int64 (N,)
    proposals: tf.Tensor  # (R, 4), as many as recall is measured on


def find(method: Method, image: tf.Tensor, maps: Sequence[tf.Tensor] = ()) -> Found:
    """Detect in an RGB image. `maps` are the backbone's, where those are already known."""
    canvas, size = scale_and_pad(image, method.settings.test)
    rpn = method.detector.first_stage(canvas, size[None], method.score_anchors, maps)
    proposals, many = few_and_many(method, rpn, size)
    boxes, scores, labels = detections_of(method, rpn, proposals, size)
    boxes, proposed = (to_original(x, size, image) for x in (boxes, many.boxes[many.valid]))
    return Found(boxes, scores, tf.cast(labels, tf.int64), proposed)


def propose(method: Method, image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The boxes and scores of the proposals that the head would be given."""
    canvas, size = scale_and_pad(image, method.settings.test)
    rpn = method.detector.first_stage(canvas, size[None], method.score_anchors)
    boxes, logits, _, valid = proposals_of(method, rpn, size, method.settings.test.post_nms_top_n)
    return to_original(boxes[valid], size, image), tf.sigmoid(logits[valid])


def few_and_many(method: Method, rpn: FirstStage, size: tf.Tensor) -> tuple[PaddedProposals, PaddedProposals]:
    """The proposals that the head is given, and those that recall is measured on."""
    count = method.settings.test.post_nms_top_n
    most = count if method.detector.portable else max(count, RECALL_PROPOSALS)
    many = proposals_of(method, rpn, size, most)
    if chooses_for_itself(method):
        return proposals_of(method, rpn, size, count), many
    # NMS is greedy, so its best few are the start of its best many.
    return PaddedProposals(*(field[:, :count] for field in many)), many


def proposals_of(method: Method, rpn: FirstStage, size: tf.Tensor, count: int) -> PaddedProposals:
    layer = proposal_layer(method, training=False, count=count)
    return layer(rpn.logits, rpn.deltas, rpn.anchors, size[None], rpn.level_sizes)


def detections_of(
    method: Method, rpn: FirstStage, proposals: PaddedProposals, size: tf.Tensor
) -> ScoredBoxes:
    """Each stage looks at the boxes of the one before, and the last is repeated for `test.head_passes`."""
    boxes, predictions = proposals.boxes, {}
    for stage in method.stages + method.stages[-1:] * (method.settings.test.head_passes - 1):
        predictions[stage] = predict(method, stage, rpn.features, Regions.at(boxes, proposals.valid))
        boxes = clip(predictions[stage].boxes(), size[None])
    return method.detections(predictions, proposals, size)


def scale_and_pad(image: tf.Tensor, test: InferenceSettings) -> tuple[tf.Tensor, tf.Tensor]:
    """A batch of one, scaled to the test size and padded to a multiple of 32, and its size before padding."""
    original = tf.cast(tf.shape(image)[:2], tf.float64)
    scale = tf.minimum(test.short_side / tf.reduce_min(original), test.max_side / tf.reduce_max(original))
    if test.stretch:
        size = tf.maximum(tf.cast(tf.round(original * scale / 32), tf.int32), 1) * 32
    else:
        size = tf.maximum(tf.cast(original * scale, tf.int32), 1)
    padding = (size + 31) // 32 * 32 - size
    scaled = tf.image.resize(tf.cast(image[None], tf.float32), size)
    return tf.pad(scaled, [[0, 0], [0, padding[0]], [0, padding[1]], [0, 0]]), size


def to_original(boxes: tf.Tensor, size: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """Boxes (N, 4), from the pixels of the scaled image of `size` to those of `image`."""
    original = tf.shape(image)[:2]
    factor = tf.gather(tf.cast(original, tf.float32) / tf.cast(size, tf.float32), [1, 0, 1, 0])
    return clip(boxes * factor, original)

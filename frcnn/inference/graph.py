"""One image of any size to its detections, as TensorFlow ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from frcnn.method.detection import ScoredBoxes
from frcnn.method.hooks import Method
from frcnn.method.proposals import as_proposals, choose_among, chooses_for_itself, testing_layer
from frcnn.method.second_stage import Regions, predict
from frcnn.model.first_stage import FirstStage
from frcnn.model.tiles import maps_by_tiles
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


class About(NamedTuple):
    """What is known of an image beside its pixels."""

    image_id: Any  # a string; empty for an image from outside a dataset
    seeds: Any  # int64 (2,), for a chooser's random draws
    proposals: Any  # float32 (N, 5) from `proposals.source`: boxes in the image's pixels, and their logits


ABOUT_SPEC = About(tf.TensorSpec((), tf.string), tf.TensorSpec((2,), tf.int64), tf.TensorSpec((None, 5)))
NOTHING_KNOWN = About(b"", np.zeros(2, np.int64), np.zeros((0, 5), np.float32))


class Seen(NamedTuple):
    """The first stage on one image, at the test size."""

    canvas: tf.Tensor  # (1, height, width, 3)
    size: tf.Tensor  # (2,), before padding
    rpn: FirstStage
    proposals: PaddedProposals  # those that the head is given
    many: PaddedProposals  # those that recall is measured on, which begin with the others


def find(
    method: Method, image: tf.Tensor, about: About = NOTHING_KNOWN, maps: Sequence[tf.Tensor] = ()
) -> Found:
    """Detect in an RGB image. `maps` are the backbone's, where those are already known."""
    _, size, rpn, proposals, many = see(method, image, about, maps)
    boxes, scores, labels = detections_of(method, rpn, proposals, size)
    boxes, proposed = (to_original(x, size, image) for x in (boxes, many.boxes[many.valid]))
    return Found(boxes, scores, tf.cast(labels, tf.int64), proposed)


def propose(
    method: Method, image: tf.Tensor, about: About, maps: Sequence[tf.Tensor] = ()
) -> tuple[tf.Tensor, tf.Tensor]:
    """The boxes and logits of the proposals that the head would be given."""
    seen = see(method, image, about, maps)
    boxes, logits, _, valid = seen.proposals
    return to_original(boxes[valid], seen.size, image), logits[valid]


def see(method: Method, image: tf.Tensor, about: About, maps: Sequence[tf.Tensor] = ()) -> Seen:
    settings = method.settings
    canvas, size = scale_and_pad(image, settings.test)
    ids = tf.reshape(about.image_id, [1])
    maps = maps or maps_by_tiles(method.detector.backbone_maps, canvas, size, settings.test.tile)
    rpn = method.detector.first_stage(canvas, size[None], method.score_anchors, maps, ids)
    count = settings.test.post_nms_top_n
    most = count if method.detector.portable else max(count, RECALL_PROPOSALS)
    layer, known = testing_layer(method, most), {"seeds": tf.reshape(about.seeds, [1, 2]), "image_ids": ids}
    if settings.proposals.source:
        scale = tf.gather(tf.cast(size / tf.shape(image)[:2], tf.float32), [1, 0, 1, 0])
        rows = tf.concat([about.proposals * tf.concat([scale, [1]], 0), tf.zeros((most, 5))], 0)
        if chooses_for_itself(method):
            many = choose_among(rows[None], layer, size[None], **known)
        else:
            many = as_proposals(tf.reshape(rows[:most], [1, most, 5]))
    else:
        many = layer(rpn.logits, rpn.deltas, rpn.anchors, size[None], rpn.level_sizes, **known)
    return Seen(canvas, size, rpn, PaddedProposals(*(field[:, :count] for field in many)), many)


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

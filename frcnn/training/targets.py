"""Which anchors and regions are trained on, and towards what. Both stages share the matching and sampling."""

from typing import NamedTuple

import tensorflow as tf

from frcnn.data.batches import Batch
from frcnn.settings.train import TrainSettings
from proposal.layer import PaddedProposals

# A box that lies inside a crowd by more than this share of its own area is not used as background.
CROWD_COVER = 0.7
# True boxes are compared this many at a time, so that memory does not grow with their number.
TRUTH_CHUNK = 16


class Match(NamedTuple):
    """How each of N boxes relates to its image's truth. All (B, N)."""

    iou: tf.Tensor  # with the object that it overlaps most
    truth: tf.Tensor  # that object's row
    is_closest: tf.Tensor  # no other box overlaps some object more
    in_crowd: tf.Tensor


class Sample(NamedTuple):
    """The S boxes of each image that the losses look at. All (B, S)."""

    index: tf.Tensor  # among the candidates
    truth: tf.Tensor  # the matched object's row; meaningful where positive
    positive: tf.Tensor
    valid: tf.Tensor  # False where there were too few candidates


class Regions(NamedTuple):
    """What the head is trained on: a sample of the proposals and the true boxes."""

    sample: Sample
    boxes: tf.Tensor  # (B, R, 4)
    logits: tf.Tensor  # (B, R), the RPN's; 0 for a true box
    anchor_index: tf.Tensor  # (B, R); -1 for a true box and where not valid
    proposal_iou: tf.Tensor  # (B, proposals), each proposal's with its object


def match(boxes: tf.Tensor, batch: Batch) -> Match:
    """Match boxes (B, N, 4), or anchors (1, N, 4), to the truth."""
    x1, y1, x2, y2 = tf.unstack(tf.transpose(tf.stop_gradient(boxes), [2, 0, 1])[:, :, None], 4)  # (B, 1, N)
    area = (x2 - x1) * (y2 - y1)

    def compare(first: tf.Tensor, so_far: Match) -> tuple[tf.Tensor, Match]:
        rows = slice(first, first + TRUTH_CHUNK)
        left, top, right, bottom = tf.split(batch.boxes[:, rows], 4, axis=-1)  # (B, chunk, 1)
        width = tf.nn.relu(tf.minimum(x2, right) - tf.maximum(x1, left))
        inter = width * tf.nn.relu(tf.minimum(y2, bottom) - tf.maximum(y1, top))
        is_object, is_crowd = (
            tf.cast(x[:, rows, None], tf.float32) for x in (batch.is_object, batch.is_crowd)
        )
        iou = inter * is_object / tf.maximum(area + (right - left) * (bottom - top) - inter, 1e-12)
        best, each_best = tf.reduce_max(iou, axis=1), tf.reduce_max(iou, axis=2, keepdims=True)
        return first + TRUTH_CHUNK, Match(
            tf.maximum(best, so_far.iou),
            tf.where(best > so_far.iou, first + tf.argmax(iou, axis=1, output_type=tf.int32), so_far.truth),
            so_far.is_closest | tf.reduce_any(iou >= tf.maximum(each_best, 1e-12), axis=1),
            so_far.in_crowd | (tf.reduce_max(inter * is_crowd, axis=1) > CROWD_COVER * area[:, 0]),
        )

    shape = [batch.boxes.shape[0], tf.shape(boxes)[1]]
    nothing = Match(*(tf.zeros(shape, dtype) for dtype in (tf.float32, tf.int32, tf.bool, tf.bool)))
    count = tf.shape(batch.boxes)[1]
    return tf.while_loop(lambda first, _: first < count, compare, (0, nothing), parallel_iterations=1)[1]


def sample(
    positive: tf.Tensor,
    negative: tf.Tensor,
    truth: tf.Tensor,
    keys: tf.Tensor,
    count: int,
    positive_share: float,
) -> Sample:
    """Up to `count` of each image's candidates: positives up to their share, and negatives for the rest.

    `keys` (B, N) are uniform in [0, 1), and the highest are taken.
    """
    rank = tf.pad(tf.where(positive, keys, -1.0), [[0, 0], [0, count]], constant_values=-1.0)
    best_positives = tf.math.top_k(rank, int(count * positive_share))
    rank = tf.pad(tf.where(negative, keys, -1.0), [[0, 0], [0, count]], constant_values=-1.0)
    best_negatives = tf.math.top_k(rank, count)
    priority = tf.concat([tf.where(best_positives.values >= 0, 2.0, -1.0), best_negatives.values], axis=1)
    chosen = tf.math.top_k(priority, count)
    valid = chosen.values >= 0
    index = tf.gather(
        tf.concat([best_positives.indices, best_negatives.indices], 1), chosen.indices, batch_dims=1
    )
    index = tf.where(valid, index, 0)
    return Sample(index, tf.gather(truth, index, batch_dims=1), chosen.values > 1, valid)


def random_keys(seeds: tf.Tensor, count: tf.Tensor | int, purpose: int, stream: int) -> tf.Tensor:
    """Uniform (B, count), from each image's own seed. Each use has its own small `purpose`."""
    seeds = tf.cast(seeds, tf.int64) + tf.constant([purpose << 32, stream << 32], tf.int64)
    return tf.stack([tf.random.stateless_uniform([count], seed) for seed in tf.unstack(seeds)])


def sample_anchors(anchors: tf.Tensor, batch: Batch, settings: TrainSettings) -> Sample:
    found = match(anchors[None], batch)
    positive = (found.iou >= settings.anchor_positive_iou) | found.is_closest
    negative = (found.iou < settings.anchor_negative_iou) & ~positive
    if settings.ignore_crowds:
        negative &= ~found.in_crowd
    keys = random_keys(batch.seeds, tf.shape(anchors)[0], 0, settings.sampling_stream)
    return sample(
        positive, negative, found.truth, keys, settings.anchors_per_image, settings.anchor_positive_share
    )


def sample_regions(proposals: PaddedProposals, batch: Batch, settings: TrainSettings) -> Regions:
    """The true boxes join the proposals, so that the head has positives from the first step."""
    boxes = tf.concat([proposals.boxes, batch.boxes], axis=1)
    usable = tf.concat([proposals.valid, batch.is_object], axis=1)
    found = match(boxes, batch)
    positive = usable & (found.iou >= settings.region_positive_iou) & (found.iou > 0)
    negative = usable & ~positive
    if settings.ignore_crowds:
        negative &= ~found.in_crowd
    keys = random_keys(batch.seeds, tf.shape(boxes)[1], 1, settings.sampling_stream)
    chosen = sample(
        positive, negative, found.truth, keys, settings.regions_per_image, settings.region_positive_share
    )

    def pick(of_proposals: tf.Tensor, of_truth: int) -> tf.Tensor:
        padded = tf.pad(of_proposals, [[0, 0], [0, tf.shape(batch.boxes)[1]]], constant_values=of_truth)
        return tf.gather(padded, chosen.index, batch_dims=1)

    return Regions(
        chosen,
        tf.gather(boxes, chosen.index, batch_dims=1),
        pick(proposals.logits, 0),
        tf.where(chosen.valid, pick(proposals.anchor_index, -1), tf.constant(-1, tf.int64)),
        found.iou[:, : proposals.boxes.shape[1]],
    )


def encode(targets: tf.Tensor, boxes: tf.Tensor, where: tf.Tensor) -> tf.Tensor:
    """The deltas that decode `boxes` to `targets`; zeros outside `where`, whose boxes may have no area."""
    targets, boxes = (tf.where(where[..., None], x, [0.0, 0.0, 1.0, 1.0]) for x in (targets, boxes))
    size, target_size = boxes[..., 2:] - boxes[..., :2], targets[..., 2:] - targets[..., :2]
    shift = (targets[..., :2] + 0.5 * target_size) - (boxes[..., :2] + 0.5 * size)
    return tf.concat([shift / size, tf.math.log(target_size / size)], axis=-1)

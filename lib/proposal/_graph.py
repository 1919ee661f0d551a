"""`propose` in TensorFlow ops, all of which SavedModel and tf2onnx can carry."""

import math

import tensorflow as tf

from proposal._inputs import Inputs
from proposal._propose import ProposalConfig
from proposal.boxes import MAX_LOG_SCALE
from proposal.tf_boxes import clip, decode


def propose_batch(inputs: Inputs, config: ProposalConfig, gradient: str) -> list[tf.Tensor]:
    """Padded boxes, logits and anchor indices, which autodiff differentiates by the named built-in rule."""
    logits, deltas, anchors, image_sizes, level_sizes = inputs
    anchors = tf.stop_gradient(anchors)
    fixed_logits = tf.debugging.check_numerics(tf.stop_gradient(logits), "The RPN's logits are not finite")
    fixed_deltas = tf.debugging.check_numerics(tf.stop_gradient(deltas), "The RPN's deltas are not finite")

    own_anchors = [anchors] if anchors.shape.rank == 3 else []

    def select(image: list[tf.Tensor]) -> tf.Tensor:
        return _select(
            image[0], image[1], image[2], image[3] if own_anchors else anchors, level_sizes, config
        )

    images = [fixed_logits, fixed_deltas, image_sizes, *own_anchors]
    if logits.shape[0] == 1:  # An exported model then holds no loop.
        index = tf.expand_dims(select([x[0] for x in images]), 0)
    else:
        index = tf.map_fn(select, images, fn_output_signature=tf.int32)

    if gradient == "stop":
        logits, deltas = fixed_logits, fixed_deltas
    valid, row = index >= 0, tf.maximum(index, 0)
    image = tf.zeros_like(row) + tf.expand_dims(tf.range(tf.shape(row)[0]), 1)
    where = tf.stack([image, row], axis=-1)
    deltas = tf.gather_nd(deltas, where)
    anchors = tf.gather_nd(anchors, where) if own_anchors else tf.gather(anchors, row)
    if gradient == "straight_through":
        cap = [math.inf, math.inf, MAX_LOG_SCALE, MAX_LOG_SCALE]
        boxes = decode(tf.grad_pass_through(lambda x: tf.minimum(x, cap))(deltas), anchors)
        boxes = tf.grad_pass_through(lambda x: clip(x, image_sizes))(boxes)
    else:
        boxes = clip(decode(deltas, anchors), image_sizes)
    return [
        tf.where(tf.expand_dims(valid, -1), boxes, 0.0),
        tf.where(valid, tf.gather_nd(logits, where), 0.0),
        tf.cast(index, tf.int64),
    ]


def _select(
    logits: tf.Tensor,
    deltas: tf.Tensor,
    image_size: tf.Tensor,
    anchors: tf.Tensor,
    level_sizes: tf.Tensor,
    config: ProposalConfig,
) -> tf.Tensor:
    """The anchors that one image's proposals come from, best first, padded with -1."""
    survivors, start = [], 0
    # Splitting, unlike slicing, fails when the sizes do not add up.
    for level in tf.split(logits, level_sizes, num=level_sizes.shape[0]):
        index = start + _best(level, config.pre_nms_top_n)
        start += tf.size(level)
        boxes = clip(decode(tf.gather(deltas, index), tf.gather(anchors, index)), image_size)
        sides = boxes[:, 2:] - boxes[:, :2]
        large = tf.where(tf.reduce_min(sides, axis=1) > config.min_size)[:, 0]
        # Ranks in place of logits, so that the order of ties does not depend on the runtime's NMS.
        ranks = tf.cast(tf.size(index), tf.float32) - tf.cast(large, tf.float32)
        kept = tf.image.non_max_suppression(
            tf.gather(boxes, large), ranks, config.post_nms_top_n, config.iou_threshold
        )
        survivors.append(tf.gather(index, tf.gather(large, kept)))
    index = tf.concat(survivors, axis=0)
    index = tf.gather(index, _best(tf.gather(logits, index), config.post_nms_top_n))
    padded = tf.concat([index, tf.fill([config.post_nms_top_n], -1)], axis=0)
    return tf.reshape(padded[: config.post_nms_top_n], [config.post_nms_top_n])


def _best(scores: tf.Tensor, limit: int) -> tf.Tensor:
    return tf.math.top_k(scores, tf.minimum(limit, tf.size(scores))).indices

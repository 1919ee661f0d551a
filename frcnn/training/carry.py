"""The gradient through proposals: from the head's losses, through the layer's rule, to the RPN's outputs."""

from typing import NamedTuple

import tensorflow as tf

from frcnn.config import Config
from frcnn.data.batches import Batch
from frcnn.training.forward import Forward
from frcnn.training.targets import random_keys


class Carried(NamedTuple):
    at_rpn: tf.Tensor  # (B, A, 5): the gradient for each anchor's logit and four deltas
    clipped: tf.Tensor  # how many of its entries were clipped


def carry(
    tape: tf.GradientTape,
    result: Forward,
    losses: list[tf.Tensor],
    batch: Batch,
    step: tf.Tensor,
    config: Config,
) -> Carried:
    """What `losses` send to the RPN's outputs: masked, through the rule, shuffled, scaled, then clipped."""
    settings, regions = config.gradient, result.regions
    d_boxes, d_logits = tape.gradient(
        losses, [result.head_boxes, result.head_logits], unconnected_gradients="zero"
    )
    eligible = regions.anchor_index >= 0
    if settings.regions == "foreground":
        eligible &= regions.sample.positive
    masked = [tf.where(eligible[..., None], d_boxes, 0.0), tf.where(eligible, d_logits, 0.0)]
    at_rpn = gradient_at_rpn(tape, [regions.boxes, regions.logits], result, masked)

    if settings.control == "shuffled":
        keys = random_keys(batch.seeds, eligible.shape[1], 2, config.train.sampling_stream)
        at_rpn = _shuffle(at_rpn, regions.anchor_index, eligible, keys)
    ramp = tf.minimum(tf.cast(step + 1, tf.float32) / max(settings.ramp_steps, 1), 1.0)
    at_rpn *= settings.scale * ramp
    if settings.clip is None:
        return Carried(at_rpn, tf.zeros(()))
    clipped = tf.math.count_nonzero(tf.abs(at_rpn) > settings.clip, dtype=tf.float32)
    return Carried(tf.clip_by_value(at_rpn, -settings.clip, settings.clip), clipped)


def gradient_at_rpn(
    tape: tf.GradientTape, targets: list[tf.Tensor], result: Forward, upstream: list[tf.Tensor] | None = None
) -> tf.Tensor:
    """The gradient of `targets` for the RPN's outputs, as (B, A, 5)."""
    outputs = [result.rpn.logits, result.rpn.deltas]
    d_logits, d_deltas = tape.gradient(targets, outputs, upstream, unconnected_gradients="zero")
    return tf.concat([tf.convert_to_tensor(d_logits)[..., None], d_deltas], axis=-1)


def _shuffle(at_rpn: tf.Tensor, anchor_index: tf.Tensor, eligible: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Deal the gradients of an image's eligible regions out among them at random. The norm stays the same."""
    order = tf.argsort(tf.where(eligible, keys, 2.0), axis=1)
    donors = tf.gather(anchor_index, order, batch_dims=1)[tf.gather(eligible, order, batch_dims=1)]
    image = tf.where(eligible)[:, 0]
    taken = tf.gather_nd(at_rpn, tf.stack([image, donors], axis=1))
    return tf.tensor_scatter_nd_update(at_rpn, tf.stack([image, anchor_index[eligible]], axis=1), taken)

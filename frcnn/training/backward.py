"""One pass from a batch to the gradient for every weight, and the sums that the log is made from."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from frcnn.config import Config
from frcnn.data.batches import Batch
from frcnn.model.detector import Detector
from frcnn.training.carry import Carried, carry, gradient_at_rpn
from frcnn.training.forward import Forward, forward
from frcnn.training.losses import Losses
from proposal.layer import ProposalLayer


class Sums(NamedTuple):
    """Sums over images, so that those of several passes or devices can simply be added."""

    losses: Losses
    proposals: tf.Tensor
    proposal_iou: tf.Tensor
    proposal_size: tf.Tensor
    # Of the gradient carried through the proposals, and the RPN losses' own, at the RPN's outputs.
    carried_square: tf.Tensor = 0.0
    own_square: tf.Tensor = 0.0
    carried_dot_own: tf.Tensor = 0.0
    carried_entries: tf.Tensor = 0.0
    clipped_entries: tf.Tensor = 0.0


class Recorded(NamedTuple):
    tape: tf.GradientTape
    result: Forward
    weighted: dict[str, tf.Tensor]  # the losses whose weight is not 0, times that weight


def record(detector: Detector, layer: ProposalLayer, batch: Batch, config: Config) -> Recorded:
    with tf.GradientTape(persistent=True) as tape:
        result = forward(detector, layer, batch, config, tape)
        weights = vars(config.train.loss_weights)
        weighted = {
            name: weights[name] * loss for name, loss in result.losses._asdict().items() if weights[name]
        }
    return Recorded(tape, result, weighted)


def differentiate(
    recorded: Recorded,
    names: Collection[str],
    weights: Sequence[keras.Variable],
    batch: Batch,
    step: tf.Tensor,
    config: Config,
) -> tuple[list[tf.Tensor | None], Carried | None]:
    """The gradient of the named losses for `weights`, and the part of it that came through the proposals."""
    tape, result, weighted = recorded
    targets = [loss for name, loss in weighted.items() if name in names]
    upstream = [tf.ones_like(loss) for loss in targets]
    sources = [loss for name, loss in weighted.items() if name in names and name in config.gradient.losses]
    carried = carry(tape, result, sources, batch, step, config) if config.gradient.live and sources else None
    if carried is not None and config.gradient.control != "measure":
        targets += [result.rpn.logits, result.rpn.deltas]
        upstream += [carried.at_rpn[..., 0], carried.at_rpn[..., 1:]]
    return tape.gradient(targets, [weight.value for weight in weights], upstream), carried


def gradients_and_sums(
    detector: Detector,
    layer: ProposalLayer,
    weights: Sequence[keras.Variable],
    batch: Batch,
    step: tf.Tensor,
    config: Config,
) -> tuple[list[tf.Tensor], Sums]:
    """The gradient for `weights`, summed over the batch's images."""
    recorded = record(detector, layer, batch, config)
    gradients, carried = differentiate(recorded, Losses._fields, weights, batch, step, config)
    # Zeros in place of None, or Keras would decay a weight in one arm of an ablation and not in another.
    dense = [
        tf.zeros_like(w) if g is None else tf.convert_to_tensor(g)
        for g, w in zip(gradients, weights, strict=True)
    ]
    return dense, Sums(*tf.nest.map_structure(tf.convert_to_tensor, _sums(recorded, carried)))


def _sums(recorded: Recorded, carried: Carried | None) -> Sums:
    tape, result, weighted = recorded
    sides = result.proposals.boxes[..., 2:] - result.proposals.boxes[..., :2]
    sums = Sums(
        result.losses,
        proposals=tf.math.count_nonzero(result.proposals.valid, dtype=tf.float32),
        proposal_iou=tf.reduce_sum(result.regions.proposal_iou),
        proposal_size=tf.reduce_sum(tf.sqrt(sides[..., 0] * sides[..., 1])),
    )
    if carried is None:
        return sums
    own = gradient_at_rpn(tape, [loss for name, loss in weighted.items() if name.startswith("rpn")], result)
    return sums._replace(
        carried_square=tf.reduce_sum(carried.at_rpn * carried.at_rpn),
        own_square=tf.reduce_sum(own * own),
        carried_dot_own=tf.reduce_sum(carried.at_rpn * own),
        carried_entries=tf.math.count_nonzero(carried.at_rpn, dtype=tf.float32),
        clipped_entries=carried.clipped,
    )

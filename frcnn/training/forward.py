"""One pass from a batch to the four losses."""

from typing import NamedTuple

import tensorflow as tf

from frcnn.config import Config
from frcnn.data.batches import Batch
from frcnn.import_paths import import_callable
from frcnn.model.detector import Detector, FirstStage
from frcnn.settings.train import BUILT_IN_RULES
from frcnn.training.losses import Losses, head_losses, rpn_losses
from frcnn.training.targets import Regions, sample_anchors, sample_regions
from proposal.layer import PaddedProposals, ProposalLayer


class Forward(NamedTuple):
    losses: Losses
    rpn: FirstStage
    proposals: PaddedProposals
    regions: Regions
    # What the head was given of `regions`. With a live rule the backward pass pauses here; see `carry`.
    head_boxes: tf.Tensor
    head_logits: tf.Tensor


def training_layer(config: Config) -> ProposalLayer:
    rule = config.gradient.rule
    gradient = rule if rule in BUILT_IN_RULES else import_callable(rule, "gradient.rule")
    return ProposalLayer(config.proposals.config(), gradient, config.proposals.implementation)


def forward(
    detector: Detector,
    layer: ProposalLayer,
    batch: Batch,
    config: Config,
    tape: tf.GradientTape | None = None,
) -> Forward:
    """Given the recording `tape`, the graph is cut at a live rule's regions, for `carry` to bridge."""
    rpn = detector.first_stage(batch.images, batch.sizes)
    anchors = sample_anchors(rpn.anchors, batch, config.train)
    objectness, box = rpn_losses(rpn, anchors, batch, config.train.box_loss_beta)
    # The layer refuses non-finite input. A diverged RPN should instead be reported by the name of its loss.
    (logits, objectness), (deltas, box) = _finite(rpn.logits, objectness), _finite(rpn.deltas, box)
    proposals = layer(logits, deltas, rpn.anchors, batch.sizes, rpn.level_sizes)
    regions = sample_regions(proposals, batch, config.train)

    boxes, logits = regions.boxes, regions.logits
    if config.gradient.live and tape is not None:
        boxes, logits = tf.stop_gradient(boxes), tf.stop_gradient(logits)
        tape.watch([boxes, logits])
    paths = config.gradient.paths

    def on_path(path: str) -> tf.Tensor:
        # With the rule stop, nothing but the proposal layer itself blocks the gradient.
        return boxes if path in paths or not config.gradient.live else tf.stop_gradient(boxes)

    pooled = detector.pool(rpn.features, on_path("sampling"))
    if "objectness" in paths:
        score = tf.reshape(tf.sigmoid(logits), [-1, 1, 1, 1])
        pooled *= 1 + (score - tf.stop_gradient(score))  # exactly 1
    head = detector.second_stage(pooled, batch.images.shape[0])
    head_terms = head_losses(head, on_path("targets"), regions.sample, batch, config.train.box_loss_beta)
    return Forward(Losses(objectness, box, *head_terms), rpn, proposals, regions, boxes, logits)


def _finite(outputs: tf.Tensor, loss: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Both as they are; or zeros and NaN, if any of `outputs` is not finite."""
    finite = tf.reduce_all(tf.math.is_finite(outputs))
    return tf.where(finite, outputs, 0.0), tf.where(finite, loss, float("nan"))

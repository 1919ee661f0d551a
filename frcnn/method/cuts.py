"""The gradient across a cut: from a stage's losses, back through its proposals, to what made them."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from frcnn.method.records import Stage
from frcnn.model.detector import FirstStage
from frcnn.model.roi_align import Pooled
from frcnn.settings.train import GradientSettings
from proposal.layer import PaddedProposals


class Cut(NamedTuple):
    """The place before a stage where its proposals' gradient is taken in hand."""

    name: str  # the stage's
    settings: GradientSettings
    made: PaddedProposals  # as they were before the cut; `stage.proposals` are the same after it
    stage: Stage
    rpn: FirstStage | None  # at the first cut

    @property
    def sources(self) -> list[tf.Tensor]:
        """Where the gradient is handed back to autodiff: (B, N) and (B, N, 4)."""
        return [self.rpn.logits, self.rpn.deltas] if self.rpn else [self.made.logits, self.made.boxes]


class Carried(NamedTuple):
    at_sources: tf.Tensor  # (B, N, 5). At the first cut, for each anchor's logit and four deltas.
    clipped: tf.Tensor  # how many of its entries were clipped


def sever(proposals: PaddedProposals, tape: tf.GradientTape | None) -> PaddedProposals:
    boxes, logits = tf.stop_gradient(proposals.boxes), tf.stop_gradient(proposals.logits)
    if tape is not None:
        tape.watch([boxes, logits])
    return proposals._replace(boxes=boxes, logits=logits)


def on_path(path: str, boxes: tf.Tensor, settings: GradientSettings) -> tf.Tensor:
    return boxes if path in settings.paths or not settings.live else tf.stop_gradient(boxes)


def gate(pooled: Pooled, logits: tf.Tensor) -> Pooled:
    """`pooled` times exactly 1, with the gradient of a product with each region's objectness."""
    score = tf.sigmoid(logits)[..., None]
    one = 1 + (score - tf.stop_gradient(score))
    return Pooled(
        pooled.grid * one[..., None, None], None if pooled.summary is None else pooled.summary * one
    )


def carry(
    cut: Cut,
    d_logits: tf.Tensor,
    d_boxes: tf.Tensor,
    tape: tf.GradientTape,
    step: tf.Tensor,
    random: Callable[[tf.Tensor], tf.Tensor],
) -> Carried:
    """The gradient for the stage's proposals: masked, through the rule, shuffled, scaled, then clipped."""
    settings, regions = cut.settings, cut.stage.sample
    count, foreground = cut.made.valid.shape[1], settings.regions == "foreground"
    sampled = _marked(
        regions.index, (regions.positive if foreground else regions.valid) & (regions.index < count), count
    )
    eligible = sampled if foreground else cut.made.valid
    masked = [tf.where(eligible, d_logits, 0.0), tf.where(eligible[..., None], d_boxes, 0.0)]
    if cut.rpn is None:
        carried = _joined(*masked)
    else:
        carried = gradient_at(cut, tape, [cut.made.logits, cut.made.boxes], masked)

    if settings.control == "shuffled":
        rows = tf.shape(carried)[1]
        receivers = _marked(cut.made.anchor_index, sampled, rows) if cut.rpn else sampled
        carried = _shuffled(carried, receivers | tf.reduce_any(carried != 0, axis=-1), random(rows))
    ramp = tf.minimum((tf.cast(step, tf.float32) + 1) / max(settings.ramp_steps, 1), 1.0)
    carried *= settings.scale * ramp
    if settings.clip is None:
        return Carried(carried, tf.zeros(()))
    clipped = tf.reduce_sum(tf.cast(tf.abs(carried) > settings.clip, tf.float32))
    return Carried(tf.clip_by_value(carried, -settings.clip, settings.clip), clipped)


def gradient_at(
    cut: Cut, tape: tf.GradientTape, targets: list[tf.Tensor], upstream: list[tf.Tensor] | None = None
) -> tf.Tensor:
    """The gradient of `targets` for the cut's sources, as (B, N, 5)."""
    return _joined(*tape.gradient(targets, cut.sources, upstream, unconnected_gradients="zero"))


def _joined(d_logits: tf.Tensor, d_boxes: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.convert_to_tensor(d_logits)[..., None], d_boxes], axis=-1)


def _marked(index: tf.Tensor, where: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """(B, count), True at each image's `index` (B, R) `where`."""
    images, count = index.shape[0], tf.cast(count, tf.int64)
    flat = tf.cast(index, tf.int64) + tf.range(images, dtype=tf.int64)[:, None] * count
    hits = tf.math.unsorted_segment_max(tf.ones(index.shape), tf.where(where, flat, -1), images * count)
    return tf.reshape(hits > 0, [images, -1])


def _shuffled(gradient: tf.Tensor, among: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Deal out each image's rows `among` themselves at random. The norm and the mean stay the same."""
    places = tf.where(among)
    by_image_then_key = tf.cast(places[:, 0], tf.float64) + tf.cast(tf.gather_nd(keys, places), tf.float64)
    donors = tf.gather(places, tf.argsort(by_image_then_key))
    return tf.tensor_scatter_nd_update(gradient, places, tf.gather_nd(gradient, donors))

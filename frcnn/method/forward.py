"""One training pass, from a batch to all that the losses may read."""

import dataclasses
from functools import partial

import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.custom_code.import_paths import import_callable
from frcnn.method.cuts import Cut, gate, on_path, sever
from frcnn.method.hooks import Method
from frcnn.method.losses import all_finite
from frcnn.method.records import IGNORED, Forward, Prediction, Pyramid, Sample, Stage
from frcnn.method.targets import label_by_iou, sample, sample_of_many
from frcnn.model import detector
from frcnn.model.detector import FirstStage
from frcnn.model.roi_align import Pooled
from frcnn.settings.train import BUILT_IN_RULES, GradientSettings
from proposal.layer import PaddedProposals, ProposalLayer, Supervision
from proposal.tf_boxes import clip


def forward(
    method: Method, batch: Batch, step: tf.Tensor, tape: tf.GradientTape | None = None
) -> tuple[Forward, list[Cut]]:
    """Given the recording `tape`, the graph is severed at each live cut, for `carry` to bridge."""
    rpn = method.detector.first_stage(batch.images, batch.sizes, method.score_anchors, batch.maps)
    anchors = sample_anchors(method, rpn.anchors, batch)
    # The layer refuses non-finite input. A diverged RPN should instead be reported by the name of its loss.
    logits, deltas = (tf.where(all_finite(x), x, 0.0) for x in (rpn.logits, rpn.deltas))
    layer, supervision = proposal_layer(method, training=True), partial(_supervision, method, batch, step)
    proposals = layer(logits, deltas, rpn.anchors, batch.sizes, rpn.level_sizes, supervision=supervision)

    stages: dict[str, Stage] = {}
    cuts = []
    for name in method.stages:
        first = not stages
        settings = method.settings.gradient if first else method.settings.cut(name)
        # At the first cut, nothing but the proposal layer itself stops the gradient.
        severed = tape is not None if settings.live else not first
        given = sever(proposals, tape if settings.live else None) if severed else proposals
        stages[name] = stage = run_stage(
            method, name, rpn, given, method.sample_regions(given, batch, name), settings
        )
        if settings.live:
            cuts.append(Cut(name, settings, proposals, stage, rpn if first else None))
        proposals = refined(stage, batch)
    return Forward(batch, step, rpn, anchors, stages[method.stages[0]].proposals, stages), cuts


def run_stage(
    method: Method,
    name: str,
    rpn: FirstStage,
    proposals: PaddedProposals,
    regions: Sample,
    settings: GradientSettings,
) -> Stage:
    """A head on its sample. Each use of the regions is one of the gradient's three paths."""

    def pool(boxes: tf.Tensor) -> Pooled:
        pooled = method.detector.pool(rpn.features, boxes)
        return gate(pooled, regions.pick(proposals.logits, 0)) if "objectness" in settings.paths else pooled

    sampled_at, measured_from = (on_path(path, regions.boxes, settings) for path in ("sampling", "targets"))
    outputs = method.predict(Pyramid(rpn.features.maps, pool), sampled_at, name)
    return Stage(
        proposals, regions._replace(boxes=measured_from), Prediction(measured_from, regions.valid, *outputs)
    )


def sample_anchors(method: Method, anchors: tf.Tensor, batch: Batch) -> Sample:
    train = method.settings.train
    limits = train.anchor_positive_iou, train.anchor_negative_iou
    labels = label_by_iou(anchors[None], batch, *limits, keep_closest=True, ignore_crowds=train.ignore_crowds)
    keys = method.random(batch, tf.shape(anchors)[0], "anchors")
    take = sample if detector.on_cpu() else sample_of_many
    return take(anchors, labels, keys, batch, train.anchors_per_image, train.anchor_positive_share)


def proposal_layer(method: Method, training: bool, count: int | None = None) -> ProposalLayer:
    """With the method's choice of proposals. In testing it keeps `count`, and has no gradient."""
    settings = method.settings
    config, rule, implementation = (
        settings.proposals.config(),
        settings.gradient.rule,
        settings.proposals.implementation,
    )
    if not training:
        before, after = settings.test.pre_nms_top_n, count or settings.test.post_nms_top_n
        config, rule = dataclasses.replace(config, pre_nms_top_n=before, post_nms_top_n=after), "stop"
    gradient = rule if rule in BUILT_IN_RULES else import_callable(rule, "gradient.rule")
    if chooses_for_itself(method):
        choose = lambda candidates, config: method.choose_proposals(candidates, config, training)  # noqa: E731
        return ProposalLayer(config, gradient, choose=choose, stateful=False)
    return ProposalLayer(
        config, gradient, "graph" if method.detector.portable else implementation, stateful=False
    )


def chooses_for_itself(method: Method) -> bool:
    return type(method).choose_proposals is not Method.choose_proposals


def _supervision(method: Method, batch: Batch, step: tf.Tensor, proposals: PaddedProposals) -> Supervision:
    labels = method.label_regions(proposals.boxes, batch, method.stages[0])
    return Supervision(batch.boxes, tf.where(batch.is_object, batch.labels, IGNORED), *labels, step)


def refined(stage: Stage, batch: Batch) -> PaddedProposals:
    """A stage's boxes as the next one's proposals. Those that began as true boxes are left out."""
    logits = stage.sample.pick(stage.proposals.logits, 0)
    anchor_index = stage.sample.pick(stage.proposals.anchor_index, -1)
    valid = anchor_index >= 0
    boxes = tf.where(valid[..., None], clip(stage.prediction.boxes(), batch.sizes), 0.0)
    return PaddedProposals(boxes, logits, anchor_index, valid)

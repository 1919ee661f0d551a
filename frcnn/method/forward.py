"""One training pass, from a batch to all that the losses may read.

image -> backbone -> neck -> RPN -> proposal layer -> cut -> sample -> RoIAlign -> head
"""

import dataclasses
from functools import partial

import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.custom_code.import_paths import import_callable
from frcnn.method.cuts import Cut, cut_before
from frcnn.method.hooks import Method
from frcnn.method.losses import all_finite
from frcnn.method.records import IGNORED, Forward, Sample, Stage
from frcnn.method.second_stage import predict
from frcnn.method.targets import label_by_iou, sample, sample_of_many
from frcnn.model import detector
from frcnn.model.detector import FirstStage
from frcnn.model.neck import Features
from frcnn.settings.train import BUILT_IN_RULES
from proposal.layer import PaddedProposals, ProposalLayer, Supervision
from proposal.tf_boxes import clip


def forward(
    method: Method, batch: Batch, step: tf.Tensor, tape: tf.GradientTape | None = None
) -> tuple[Forward, list[Cut]]:
    """Also returns the cut before each stage. `tape` is the one that is recording, if any."""
    # The backbone, the neck and the RPN, and the anchors that the RPN is trained on.
    rpn = method.detector.first_stage(batch.images, batch.sizes, method.score_anchors, batch.maps)
    anchors = sample_anchors(method, rpn.anchors, batch)

    # The proposal layer: NumPy, through py_func.
    proposals = propose(method, rpn, batch, step)

    # Each head, on a sample of the boxes that come before it.
    stages: dict[str, Stage] = {}
    cuts = []
    for name in method.stages:
        cut = cut_before(name, proposals, None if stages else rpn, method.settings, tape)
        cuts.append(cut)
        stages[name] = train_stage(method, cut, rpn.features, batch)
        proposals = refined(stages[name], batch)
    return Forward(batch, step, rpn, anchors, cuts[0].proposals, stages), cuts


def propose(method: Method, rpn: FirstStage, batch: Batch, step: tf.Tensor) -> PaddedProposals:
    # The layer refuses non-finite input. A diverged RPN should instead be reported by the name of its loss.
    logits, deltas = (tf.where(all_finite(x), x, 0.0) for x in (rpn.logits, rpn.deltas))
    layer = proposal_layer(method, training=True)
    supervision = partial(_supervision, method, batch, step)
    return layer(logits, deltas, rpn.anchors, batch.sizes, rpn.level_sizes, supervision=supervision)


def train_stage(method: Method, cut: Cut, features: Features, batch: Batch) -> Stage:
    sampled = method.sample_regions(cut.proposals, batch, cut.name)
    regions = cut.regions(sampled)
    prediction = predict(method, cut.name, features, regions)
    return Stage(cut.proposals, sampled._replace(boxes=regions.measured_from), prediction)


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

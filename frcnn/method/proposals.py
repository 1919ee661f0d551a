"""A method's proposals: the proposal layer with its chooser and its rule, or those of `proposals.source`."""

import dataclasses
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
import tensorflow as tf

from frcnn.batches.batch import Batch, SourceProposals
from frcnn.custom_code.import_paths import Importer, check_options
from frcnn.errors import InputError
from frcnn.method.hooks import Method
from frcnn.method.losses import all_finite
from frcnn.method.records import IGNORED
from frcnn.model.first_stage import FirstStage
from frcnn.settings.train import BUILT_IN_RULES, GradientSettings
from proposal import Candidates, ProposalConfig, choose_by_nms
from proposal.layer import PaddedProposals, ProposalLayer, Supervision


def propose(method: Method, rpn: FirstStage, batch: Batch, step: tf.Tensor) -> PaddedProposals:
    """The proposals of a training batch."""
    stream = method.settings.train.sampling_stream
    known = {
        "seeds": tf.pad(tf.cast(batch.seeds, tf.int64), [[0, 0], [0, 1]], constant_values=stream),
        "image_ids": rpn.features.image_ids,
    }
    if method.settings.proposals.source and chooses_for_itself(method):
        return choose_among(batch.proposals, training_layer(method), batch.sizes, **known)
    if method.settings.proposals.source:
        return as_proposals(batch.proposals)
    # The layer refuses non-finite input. A diverged RPN should instead be reported by the name of its loss.
    logits, deltas = (tf.where(all_finite(x), x, 0.0) for x in (rpn.logits, rpn.deltas))
    supervision = partial(_supervision, method, batch, step)
    return training_layer(method)(
        logits, deltas, rpn.anchors, batch.sizes, rpn.level_sizes, supervision=supervision, **known
    )


def rows_from_source(method: Method) -> int:
    """How many of `proposals.source`'s boxes come with each training image."""
    settings = method.settings.proposals
    if not settings.source:
        return 0
    return settings.pre_nms_top_n if chooses_for_itself(method) else settings.post_nms_top_n


def source_proposals(method: Method) -> SourceProposals | None:
    """What a batch needs, to bring those along."""
    return method._source and SourceProposals(method._source.of_example, rows_from_source(method))


def choose_among(rows: tf.Tensor, layer: ProposalLayer, sizes: tf.Tensor, **known: Any) -> PaddedProposals:
    """Each box of `rows` (B, N, 5) is its own anchor. Padding has no area, and is never a candidate."""
    boxes = rows[..., :4]
    logits = tf.where(boxes[..., 2] > boxes[..., 0], rows[..., 4], tf.float32.min)
    return layer(logits, tf.zeros_like(boxes), boxes, sizes, **known)


def as_proposals(rows: tf.Tensor) -> PaddedProposals:
    """Proposals from boxes and logits (B, R, 5) that are padded with zeros. They come from no anchor."""
    boxes = rows[..., :4]
    return PaddedProposals(
        boxes, rows[..., 4], tf.fill(rows.shape[:2], np.int64(-1)), boxes[..., 2] > boxes[..., 0]
    )


def training_layer(method: Method) -> ProposalLayer:
    settings = method.settings
    config, rule = settings.proposals.config(), _rule(settings.gradient, method._importer)
    if not chooses_for_itself(method):
        return ProposalLayer(config, rule, settings.proposals.implementation, stateful=False)

    def choose(candidates: Candidates, config: ProposalConfig) -> Any:
        with _without_global_draws(f"{type(method).__name__}.choose_proposals"):
            return method.choose_proposals(candidates, config, True)

    return ProposalLayer(config, rule, choose=choose, stateful=False)


def testing_layer(method: Method, count: int) -> ProposalLayer:
    """The proposal layer for testing.

    It keeps `count` proposals, which may be more than the head is given, and has no gradient.
    """
    settings, test = method.settings, method.settings.test
    config = dataclasses.replace(
        settings.proposals.config(), pre_nms_top_n=test.pre_nms_top_n, post_nms_top_n=count
    )
    if not chooses_for_itself(method):
        implementation = "graph" if method.detector.portable else settings.proposals.implementation
        return ProposalLayer(config, "stop", implementation, stateful=False)

    def choose(candidates: Candidates, config: ProposalConfig) -> Any:
        """Asked for the head's proposals. If it answers as NMS would, recall goes on down NMS's list."""
        by_nms = choose_by_nms(candidates, config)
        for_the_head = dataclasses.replace(config, post_nms_top_n=test.post_nms_top_n)
        chosen = method.choose_proposals(candidates, for_the_head, False)
        is_plain = isinstance(chosen, np.ndarray) and np.array_equal(chosen, by_nms[: test.post_nms_top_n])
        return by_nms if is_plain else chosen

    return ProposalLayer(config, choose=choose, stateful=False)


def chooses_for_itself(method: Method) -> bool:
    return type(method).choose_proposals is not Method.choose_proposals


def _rule(settings: GradientSettings, importer: Importer) -> str | Callable:
    if settings.rule in BUILT_IN_RULES:
        return settings.rule
    rule = importer(settings.rule, "gradient.rule")
    check_options(rule, settings.options, "gradient.options", arguments=3)

    @wraps(rule)
    def with_options(*arguments: Any) -> Any:
        with _without_global_draws(settings.rule):
            return rule(*arguments, **settings.options)

    return with_options


@contextmanager
def _without_global_draws(name: str) -> Iterator[None]:
    def state() -> bytes:
        return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002

    before = state()
    yield
    if state() != before:
        raise InputError(
            f"{name} draws from a global generator, such as np.random's, so a run would not repeat or "
            "resume. Use candidates.rng"
        )


def _supervision(method: Method, batch: Batch, step: tf.Tensor, proposals: PaddedProposals) -> Supervision:
    labels = method.label_regions(proposals.boxes, batch, method.stages[0])
    return Supervision(batch.boxes, tf.where(batch.is_object, batch.labels, IGNORED), *labels, step)

"""A metric as a study file names it, and its value in an evaluation."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from frcnn.data.records import Split
from frcnn.detections import Detections
from frcnn.errors import InputError
from frcnn.evaluation.evidence import Evidence
from frcnn.evaluation.mistakes import ERRORS
from frcnn.evaluation.own_metrics import OwnMetric, scored_images
from frcnn.evaluation.proposal_recall import LIMITS, proposal_coverage
from frcnn.evaluation.records import results_of, truth_of
from frcnn.evaluation.report import Metrics, score
from frcnn.evaluation.resampling import COCO_METRICS, CocoDraws, Scores, Weights, proposal_scores

EVALUATION_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]*"

_BY_CLASS = (*COCO_METRICS, "VOC_11point", "VOC_area")
_PARTS = {
    "proposal_recall": tuple(map(str, LIMITS)),
    "proposal_AR": tuple(map(str, LIMITS)),
    "errors": tuple(ERRORS),
    "best_f1": ("F1", "precision", "recall"),
}


class Metric(NamedTuple):
    """Written [EVALUATION:]KEY, where KEY leads through metrics.json with dots, or is module:function."""

    evaluation: str | None  # None for the one that ends training
    path: tuple[str, ...]
    own: OwnMetric | None = None

    @property
    def name(self) -> str:
        return ":".join(filter(None, [self.evaluation, ".".join(self.path)]))

    @property
    def lower_is_better(self) -> bool:
        return self.own.lower_is_better if self.own else self.path[0] == "errors"

    @property
    def worst(self) -> float | None:
        """What a diverged run counts as. Of a metric of one's own, that is not known."""
        return None if self.own else float(self.lower_is_better)


def parse_metric(name: str, evaluations: Collection[str]) -> Metric:
    prefix = re.match(f"({EVALUATION_NAME}):", name)
    evaluation, key = (prefix[1], name[prefix.end() :]) if prefix else (None, name)
    first, _, rest = key.partition(".")
    if evaluation and evaluation not in evaluations:
        if first in (*_BY_CLASS, *_PARTS, "per_class") or ":" in key:
            raise InputError(f"the metric {name} names {evaluation}, which is not under evaluations")
        evaluation, key = None, name
    if first != "per_class" and ":" in key:
        return Metric(evaluation, (key,), OwnMetric(key))
    class_name, _, last = rest.rpartition(".")  # a class's name may hold dots
    if key in _BY_CLASS:
        return Metric(evaluation, (key,))
    if rest in _PARTS.get(first, ()):
        return Metric(evaluation, (first, rest))
    if first == "per_class" and class_name and last in _BY_CLASS:
        return Metric(evaluation, (first, class_name, last))
    parted = ", ".join(f"{group}.{'|'.join(parts)}" for group, parts in _PARTS.items())
    raise InputError(
        f"there is no metric {name}. There are {', '.join(_BY_CLASS)}; "
        f"any of those for one class, as in per_class.cat.AP; {parted}; and your own, as module:function"
    )


def stated_value(metric: Metric, metrics: Metrics) -> float | None:
    value: Any = metrics
    for key in metric.path:
        value = (value or {}).get(key)
    return value


def can_be_resampled(metric: Metric) -> bool:
    return (
        bool(metric.own)
        or metric.path[-1] in COCO_METRICS
        or metric.path[0] in ("proposal_recall", "proposal_AR")
    )


def resampled(metrics: Sequence[Metric], evidence: Evidence, weights: Weights) -> list[Scores | None]:
    """Each metric on each draw of the images; None if it cannot be had from this evidence."""
    scorer, found = CocoDraws(evidence, weights), []
    images = cache(lambda: np.array(scored_images(evidence.truth, evidence.results), object))
    for metric in metrics:
        first, last, scores = metric.path[0], metric.path[-1], None
        if metric.own:
            scores = np.array(metric.own.of_each(images().repeat(counts) for counts in weights.T))
        elif last in COCO_METRICS:
            scores = scorer.scores(last, metric.path[1] if first == "per_class" else None)
        elif can_be_resampled(metric) and evidence.coverage:
            scores = proposal_scores(evidence.coverage, first, int(last), weights)
        found.append(scores)
    return found


def check_defined(metrics: Sequence[Metric], split: Split) -> None:
    """Refuse, before anything is trained, a metric that no detector would get on this split."""
    metrics = [metric for metric in metrics if not metric.own]
    boxes = [np.zeros((0, 4), np.float32)] * len(split.examples)
    nothing = [Detections(none, np.zeros(0, np.float32), np.zeros(0, np.int64), []) for none in boxes]
    stated = score(split, nothing, boxes)
    evidence = Evidence(truth_of(split), results_of(split, nothing), proposal_coverage(split.examples, boxes))
    computed = resampled(metrics, evidence, np.ones((len(split.examples), 1), np.int32))
    for metric, scores in zip(metrics, computed, strict=True):
        if stated_value(metric, stated) is None and (scores is None or np.isnan(scores[0])):
            names = [name for name, row in stated["per_class"].items() if row["boxes"]]
            raise InputError(
                f"the metric {metric.name} is undefined on the split '{split.name}', "
                f"which has no objects of that kind. It has objects of: {', '.join(names) or 'no class'}"
            )

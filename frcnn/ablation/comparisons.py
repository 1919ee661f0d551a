"""Each arm against the baseline, on each metric."""

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from frcnn.ablation.metrics import Metric, resampled
from frcnn.ablation.results import Result, scores_by_seed
from frcnn.ablation.statistics import DRAWS, Effect, Redrawn, paired_effect, verdict
from frcnn.ablation.study import Study
from frcnn.evaluation.resampling import Scores, draw_images, read_evidence


class Comparison(NamedTuple):
    arm: str
    metric: Metric
    kind: str  # planned, exploratory, or secondary
    effect: Effect
    verdict: str | None  # None on a secondary metric

    def row(self) -> dict[str, Any]:
        """Its line of effects.csv."""
        numbers = {
            "difference" if name == "mean" else name: None if math.isnan(value) else value
            for name, value in zip(Effect._fields[1:], self.effect[1:], strict=True)
        }
        start = {"arm": self.arm, "metric": self.metric.name, "comparison": self.kind}
        return start | {"pairs": len(self.effect.differences)} | numbers | {"verdict": self.verdict}


class _Drawn(NamedTuple):
    """One run's metric on each draw of its images."""

    images: tuple[Any, ...] | None  # None for a diverged run, which scores the same on any
    scores: Scores


def compare(study: Study, results: Sequence[Result], out: Path) -> list[Comparison]:
    """Metric by metric, from the primary one."""
    drawn = {
        (result.trial.arm, result.trial.seed, metric): each
        for result in tqdm(results, "Resampling the images", unit="run", leave=False, disable=None)
        for metric, each in _drawn(study, result, out)
    }
    unfinished = {result.trial.arm for result in results if result.status == "incomplete"}
    comparisons = []
    for metric in study.metrics:
        baseline = scores_by_seed(results, study.baseline, metric)
        for arm in list(study.arms)[1:]:
            own = scores_by_seed(results, arm, metric)
            seeds = [seed for seed in own if seed in baseline]
            pairs = [[drawn.get((each, seed, metric)) for each in (arm, study.baseline)] for seed in seeds]
            primary = metric == study.metrics[0]
            kind = ("planned" if arm in study.planned else "exploratory") if primary else "secondary"
            effect = paired_effect(
                np.array([own[seed] - baseline[seed] for seed in seeds]),
                _redrawn(pairs),
                len(study.planned) if kind == "planned" else 1,
            )
            # Whoever could stop at the first verdict that pleased them would find far too many.
            waiting = unfinished & {arm, study.baseline}
            said = "pending" if waiting else verdict(effect, study.margin, metric.lower_is_better)
            comparisons.append(Comparison(arm, metric, kind, effect, said if primary else None))
    return comparisons


def _drawn(study: Study, result: Result, out: Path) -> Iterator[tuple[Metric, _Drawn]]:
    if result.status == "diverged":
        yield from ((metric, _Drawn(None, np.full(DRAWS, metric.worst))) for metric in study.metrics)
    scored = [metric for metric in study.metrics if result.scores[metric] is not None]
    for evaluation in dict.fromkeys(metric.evaluation for metric in scored):
        folder = result.trial.evaluation(out, evaluation).path
        if (evidence := read_evidence(folder)) is None:
            continue
        images = tuple(image[:2] for image in evidence.truth.images)
        # The first draw is the split itself, which has to give the recorded score.
        weights = np.insert(draw_images(len(images), DRAWS), 0, 1, axis=1)
        for metric in scored:
            if metric.evaluation != evaluation or (scores := resampled(metric, evidence, weights)) is None:
                continue
            if abs(scores[0] - result.scores[metric]) < 1e-6:
                yield metric, _Drawn(images, scores[1:])
            else:
                warnings.warn(
                    f"The detections in {folder} no longer give its {metric.name}, "
                    "so intervals with this run cover the seeds alone.",
                    stacklevel=1,
                )


def _redrawn(pairs: Sequence[Sequence[_Drawn | None]]) -> Redrawn | None:
    """None unless every run has its evidence, and on the same images."""
    runs = [run for pair in pairs for run in pair if run]
    images = {run.images for run in runs if run.images}
    if len(runs) < 2 * len(pairs) or len(images) != 1:
        return None
    scores = np.array([run.scores for run in runs])
    return Redrawn(scores[::2] - scores[1::2], len(images.pop()))

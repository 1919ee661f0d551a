"""What each run of a study came to, read from its folder."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from frcnn.ablation.logs import LogSummary, summary_of
from frcnn.ablation.memo import Memo
from frcnn.ablation.metrics import Metric, stated_value
from frcnn.ablation.redraws import Drawn, redrawn_metrics
from frcnn.ablation.study import Study
from frcnn.ablation.trials import Evaluation, Trial
from frcnn.errors import InputError
from frcnn.evaluation.report import WITHOUT_NEAR_COPIES, Metrics
from frcnn.prepare.continuation import FREE_SETTINGS
from frcnn.settings.config import Flat

# The columns that every results.csv has, from the evaluation that ends training.
COLUMNS = {
    "AP": Metric(None, ("AP",)),
    "AP50": Metric(None, ("AP50",)),
    "AP75": Metric(None, ("AP75",)),
    "proposal_recall": Metric(None, ("proposal_recall", "100")),
}


class Result(NamedTuple):
    trial: Trial
    status: str  # finished, diverged or incomplete
    scores: dict[Metric, float | None]  # all None unless it has finished
    drawn: dict[Metric, Drawn]  # those of the study's metrics whose evidence is there
    log: LogSummary
    step_seconds: float | None  # unless it shared its machine
    without_near_copies: float | None = None  # the primary metric, if any scored image has a near copy

    def row(self) -> dict[str, Any]:
        """The result's line of results.csv."""
        return (
            {"arm": self.trial.arm, "seed": self.trial.seed, "status": self.status}
            | {column: self.scores[metric] for column, metric in COLUMNS.items()}
            | {
                "step_seconds": self.step_seconds,
                "clipped_steps": self.log.clipped_steps,
                "steps": self.log.steps,
            }
            | {metric.name: score for metric, score in self.scores.items() if metric not in COLUMNS.values()}
        )


def status_of(trial: Trial, out: Path) -> str:
    status = trial.folder(out).status
    return "incomplete" if status == "finished" and due_evaluations(trial, out) else status


def due_evaluations(trial: Trial, out: Path) -> list[Evaluation]:
    return [each for each in trial.evaluations if evaluation_record(trial, each, out) is None]


def evaluation_record(trial: Trial, evaluation: Evaluation, out: Path) -> dict[str, Any] | None:
    """The record of a trial's evaluation. None unless it has been made, and as the study now defines it."""
    record = trial.evaluation(out, evaluation.name).record()
    if record is None:
        return None
    made = record["split"], record["checkpoint"], _decisive(record["settings"])
    return (
        record if made == (evaluation.split, evaluation.checkpoint, _decisive(evaluation.changes)) else None
    )


def read_result(study: Study, trial: Trial, out: Path, memo: Memo) -> Result:
    status, folder = status_of(trial, out), trial.folder(out)
    scores: dict[Metric, float | None] = dict.fromkeys([*COLUMNS.values(), *study.metrics])
    drawn: dict[Metric, Drawn] = {}
    by_evaluation, rest = {}, None
    if status == "finished":
        for name in dict.fromkeys(metric.evaluation for metric in scores):
            evaluation = trial.evaluation(out, name)
            stated = by_evaluation[name] = evaluation.metrics()
            drawn |= redrawn_metrics(
                evaluation.path, [m for m in study.metrics if m.evaluation == name], memo
            )
            scores |= {m: _score(m, stated, drawn.get(m)) for m in scores if m.evaluation == name}
        if scores[study.metrics[0]] is None:
            raise InputError(
                f"{trial.folder(out)} has no {study.metrics[0].name}. "
                "Its split has no objects of that kind, or it was scored before frcnn had that metric"
            )
        primary = study.metrics[0]
        rest = stated_value(primary, by_evaluation[primary.evaluation].get(WITHOUT_NEAR_COPIES, {}))
    log = summary_of(folder, trial.config.train.steps, memo)
    step_seconds = None if folder.shared_its_machine else log.step_seconds
    return Result(trial, status, scores, drawn, log, step_seconds, rest)


def scores_by_seed(results: Iterable[Result], arm: str, metric: Metric) -> dict[int, float]:
    """A diverged run gets the worst score: leaving it out would flatter an unstable arm."""
    scores = {
        result.trial.seed: metric.worst if result.status == "diverged" else result.scores[metric]
        for result in results
        if result.trial.arm == arm
    }
    return {seed: score for seed, score in scores.items() if score is not None}


def _score(metric: Metric, metrics: Metrics, drawn: Drawn | None) -> float | None:
    """metrics.json leaves some out, such as one size of one class."""
    stated = stated_value(metric, metrics)
    return drawn.whole if stated is None and drawn and not math.isnan(drawn.whole) else stated


def _decisive(settings: Flat) -> str:
    kept = {key: value for key, value in settings.items() if key not in FREE_SETTINGS}
    return json.dumps(kept, sort_keys=True, default=str)

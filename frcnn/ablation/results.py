"""What each run of a study came to, read from its folder."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from frcnn.ablation.metrics import Metric, computed_value, stated_value
from frcnn.ablation.study import Evaluation, Study, Trial
from frcnn.errors import InputError
from frcnn.evaluation.resampling import read_evidence
from frcnn.runs.continuation import FREE_SETTINGS
from frcnn.runs.evaluations import EvaluationFolder
from frcnn.settings.config import Flat

# The columns that every results.csv has, from the evaluation that ends training.
_COLUMNS = {
    "AP": Metric(None, ("AP",)),
    "AP50": Metric(None, ("AP50",)),
    "AP75": Metric(None, ("AP75",)),
    "proposal_recall": Metric(None, ("proposal_recall", "100")),
}


class Result(NamedTuple):
    trial: Trial
    status: str  # finished, diverged or incomplete
    scores: dict[Metric, float | None]  # all None unless it has finished
    step_seconds: float | None  # the median
    clipped_steps: float | None  # the share on which train.clip_norm acted
    steps: int

    def row(self) -> dict[str, Any]:
        """Its line of results.csv."""
        return (
            {"arm": self.trial.arm, "seed": self.trial.seed, "status": self.status}
            | {column: self.scores[metric] for column, metric in _COLUMNS.items()}
            | {"step_seconds": self.step_seconds, "clipped_steps": self.clipped_steps, "steps": self.steps}
            | {metric.name: score for metric, score in self.scores.items() if metric not in _COLUMNS.values()}
        )


def status_of(trial: Trial, out: Path) -> str:
    status = trial.folder(out).status
    return "incomplete" if status == "finished" and due_evaluations(trial, out) else status


def due_evaluations(trial: Trial, out: Path) -> list[Evaluation]:
    return [each for each in trial.evaluations if evaluation_record(trial, each, out) is None]


def evaluation_record(trial: Trial, evaluation: Evaluation, out: Path) -> dict[str, Any] | None:
    """None unless it has been made, and as the study now defines it."""
    record = trial.evaluation(out, evaluation.name).record()
    if record is None:
        return None
    made = record["split"], record["checkpoint"], _decisive(record["settings"])
    return (
        record if made == (evaluation.split, evaluation.checkpoint, _decisive(evaluation.changes)) else None
    )


def read_result(study: Study, trial: Trial, out: Path) -> Result:
    status, log = status_of(trial, out), trial.folder(out).log()
    scores: dict[Metric, float | None] = dict.fromkeys([*_COLUMNS.values(), *study.metrics])
    if status == "finished":
        scores = {metric: _score(metric, trial.evaluation(out, metric.evaluation)) for metric in scores}
        if scores[study.metrics[0]] is None:
            raise InputError(
                f"{trial.folder(out)} has no {study.metrics[0].name}. "
                "Its split has no objects of that kind, or it was scored before frcnn had that metric"
            )
    alone = log and not trial.folder(out).shared_its_machine
    seconds = float(np.median([line["seconds"] for line in log])) if alone else None
    clipped = float(np.mean([line["gradient_clipped"] for line in log])) if log else None
    return Result(trial, status, scores, seconds, clipped, log[-1]["step"] if log else 0)


def scores_by_seed(results: Iterable[Result], arm: str, metric: Metric) -> dict[int, float]:
    """A diverged run gets the worst score: leaving it out would flatter an unstable arm."""
    scores = {
        result.trial.seed: metric.worst if result.status == "diverged" else result.scores[metric]
        for result in results
        if result.trial.arm == arm
    }
    return {seed: score for seed, score in scores.items() if score is not None}


def _score(metric: Metric, folder: EvaluationFolder) -> float | None:
    stated = stated_value(metric, folder.metrics())
    return computed_value(metric, read_evidence(folder.path)) if stated is None else stated


def _decisive(settings: Flat) -> str:
    kept = {key: value for key, value in settings.items() if key not in FREE_SETTINGS}
    return json.dumps(kept, sort_keys=True, default=str)

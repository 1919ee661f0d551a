"""What each run of a study came to, read from its folder."""

import json
import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from frcnn.ablation.logs import LogSummary, summary_of
from frcnn.ablation.memo import Memo
from frcnn.ablation.metrics import Metric, stated_value
from frcnn.ablation.redraws import Drawn, own_value_without, redrawn_metrics
from frcnn.ablation.study import Study
from frcnn.ablation.trials import Evaluation, Trial
from frcnn.errors import InputError
from frcnn.evaluation.report import NOT_APPLIED, WITHOUT_NEAR_COPIES, Metrics
from frcnn.prepare.continuation import FREE_SETTINGS
from frcnn.runs.folder import Cost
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
    cost: Cost = Cost()  # without its time, if it shared its machine
    not_applied: Sequence[str] = ()  # the settings that its head did without, in the primary metric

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
            | {name: value for name, value in self.cost._asdict().items() if value is not None}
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
    by_evaluation, rest, not_applied = {}, None, []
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
                + (
                    "The function gave no number, or the detections are gone"
                    if study.metrics[0].own
                    else "Its split has no objects of that kind, or it was scored before that metric existed"
                )
            )
        primary = study.metrics[0]
        stated = by_evaluation[primary.evaluation]
        rest, not_applied = (
            stated_value(primary, stated.get(WITHOUT_NEAR_COPIES, {})),
            stated.get(NOT_APPLIED, []),
        )
        if primary.own and WITHOUT_NEAR_COPIES in stated:
            left_out = stated[WITHOUT_NEAR_COPIES]["left_out"]
            rest = own_value_without(trial.evaluation(out, primary.evaluation).path, primary, left_out, memo)
    log = summary_of(folder, trial.config.train.steps, memo)
    step_seconds, cost = log.step_seconds, folder.cost()
    if folder.shared_its_machine:
        step_seconds, cost = None, cost._replace(image_seconds=None)
    return Result(trial, status, scores, drawn, log, step_seconds, rest, cost, not_applied)


def scores_by_seed(results: Iterable[Result], arm: str, metric: Metric) -> dict[int, float]:
    """A diverged run gets the worst score, if there is one: leaving it out would flatter an unstable arm."""
    scores = {
        result.trial.seed: metric.worst if result.status == "diverged" else result.scores[metric]
        for result in results
        if result.trial.arm == arm
    }
    return {seed: score for seed, score in scores.items() if score is not None}


def cost_columns(study: Study, results: Sequence[Result]) -> tuple[list[str], dict[str, list[str]]]:
    """The titles, and each arm's cells, of its parameters and its time for an image, where any are known."""
    titles, cells = [], {arm: list[str]() for arm in study.arms}
    for title, field, unit in (("Parameters, M", "parameters", 1e6), ("Image, ms", "image_seconds", 1e-3)):
        known = [(each.trial.arm, value / unit) for each in results if (value := getattr(each.cost, field))]
        if known:
            titles.append(title)
            for arm, row in cells.items():
                values = [value for of_arm, value in known if of_arm == arm]
                row.append(f"{statistics.median(values):.{2 if unit > 1 else 1}f}" if values else "-")
    return titles, cells


def _score(metric: Metric, metrics: Metrics, drawn: Drawn | None) -> float | None:
    """metrics.json leaves some out, such as one size of one class."""
    stated = None if metric.own else stated_value(metric, metrics)
    return drawn.whole if stated is None and drawn and not math.isnan(drawn.whole) else stated


def _decisive(settings: Flat) -> str:
    kept = {key: value for key, value in settings.items() if key not in FREE_SETTINGS}
    return json.dumps(kept, sort_keys=True, default=str)

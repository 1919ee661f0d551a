"""What each run of a study came to, read from its folder."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from frcnn.ablation.study import Study, Trial
from frcnn.errors import InputError
from frcnn.runs.folder import check_continuation, is_run, open_run
from frcnn.runs.log import read_log

SCORES = ("AP", "AP50", "AP75", "proposal_recall")
SHARED_MARK = "shared_machine"  # a file, left in a run whose step times do not count


class Result(NamedTuple):
    """A row of results.csv."""

    arm: str
    seed: int
    status: str  # finished, diverged or incomplete
    AP: float | None = None
    AP50: float | None = None
    AP75: float | None = None
    proposal_recall: float | None = None  # in the best 100
    step_seconds: float | None = None  # the median
    clipped_steps: float | None = None  # the share on which train.clip_norm acted
    steps: int = 0


def status_of(folder: Path) -> str:
    if (folder / "metrics.json").exists():
        return "finished"
    return "diverged" if (folder / "divergence.npz").exists() else "incomplete"


def check_poolable(study: Study, out: Path) -> None:
    """Refuse a run with other settings than the study gives it, or other data than its fellows."""
    first_with: dict[Any, Path] = {}
    for trial in study.trials:
        folder = trial.folder(out)
        check_continuation(folder, trial.config, {})
        if is_run(folder):
            first = first_with.setdefault(trial.config.data, folder)
            if open_run(first).data != open_run(folder).data:
                raise InputError(
                    f"{first} and {folder} saw different images or annotations, and cannot be pooled"
                )


def read_result(trial: Trial, out: Path) -> Result:
    folder = trial.folder(out)
    result, log = Result(trial.arm, trial.seed, status_of(folder)), read_log(folder)
    if log:
        alone = not (folder / SHARED_MARK).exists()
        result = result._replace(
            step_seconds=float(np.median([line["seconds"] for line in log])) if alone else None,
            clipped_steps=float(np.mean([line["gradient_clipped"] for line in log])),
            steps=log[-1]["step"],
        )
    if result.status != "finished":
        return result
    metrics = json.loads((folder / "metrics.json").read_bytes())
    if metrics["AP"] is None:
        raise InputError(f"{folder} has no AP, because its validation split has no objects")
    scores = {key: metrics[key] for key in SCORES} | {"proposal_recall": metrics["proposal_recall"]["100"]}
    return result._replace(**scores)


def scores_by_seed(results: list[Result], arm: str, score: str) -> dict[int, float]:
    """A diverged run counts as 0: leaving it out would flatter an unstable arm."""
    ended = [result for result in results if result.arm == arm and result.status != "incomplete"]
    return {result.seed: getattr(result, score) or 0.0 for result in ended}

"""A study from start to end: train the runs that are missing, then compare the arms."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from frcnn.ablation.launch import run_trials
from frcnn.ablation.results import check_poolable, read_result
from frcnn.ablation.study import load_study
from frcnn.config import known_settings
from frcnn.data.splits import load_training
from frcnn.errors import InputError, TrainingError, input_errors


def ablate(
    study: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int = 1,
    shard: tuple[int, int] = (0, 1),
    report_only: bool = False,
) -> dict[str, Any]:
    """Train every arm of a study at every seed, and print and save the report. Calling it again resumes.

    `study` is a YAML file or the name of a shipped study. `settings` applies to every arm, by dotted key.
    Returns the rows of results.csv, under "runs".
    """
    if jobs < 1:
        raise InputError(f"--jobs is at least 1, not {jobs}")
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"--shard {shard[0]} {shard[1]}: I counts from 0, and must be below N")
    folder = Path(out)
    with input_errors():
        changes = known_settings(settings or {}, "settings")
        plan = load_study(os.fspath(study), changes | ({"data.root": os.fspath(data)} if data else {}))
        check_poolable(plan, folder)
        failures = []
        if not report_only:
            for wanted in {trial.config.data for trial in plan.trials}:
                load_training(wanted)  # so that bad data is reported once, and at once
            failures = run_trials(plan.trials[shard[0] :: shard[1]], folder, jobs)
        from frcnn.ablation.report import write_report  # SciPy and matplotlib are slow to import

        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # shards may end together; the last to write has seen every run
            check_poolable(plan, folder)
            text = write_report(plan, folder)
    print(f"\n{text}\nSaved in {folder}. Look at effects.png and training.png.")
    if failures:
        raise TrainingError("\n  ".join([f"{len(failures)} run(s) failed:", *failures]))
    return {"runs": [read_result(trial, folder)._asdict() for trial in plan.trials]}

"""A study from start to end: do the runs that are missing, then compare the arms."""

import os
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from frcnn.ablation.datasets import Datasets
from frcnn.ablation.folder import StudyFolder, Tables
from frcnn.ablation.launch import Launch
from frcnn.ablation.schedule import Schedule
from frcnn.ablation.study import load_study
from frcnn.disk.outputs import check_writable
from frcnn.errors import InputError, TrainingError, input_errors
from frcnn.runs.job import Permissions
from frcnn.settings.config import known_settings


def ablate(
    study: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int = 1,
    shard: tuple[int, int] = (0, 1),
    report_only: bool = False,
    pool_versions: bool = False,
    last_weights_only: bool = False,
    trust_code: bool = False,
    baseline: str | None = None,
    plan: bool = False,
    executor: Executor | None = None,
    slurm: Mapping[str, Any] | None = None,
    pool_machines: bool = False,
) -> Tables:
    """Train every arm of a study at every seed, and print and save the report. Calling it again resumes.

    Args:
        study: A YAML file, the name of a shipped study, or a dict with such a file's contents. A dict may
            hold classes and functions in place of their names, those from a notebook's cells too.
        out: The folder for the runs and the report.
        data: The dataset's folder, for every arm.
        settings: Changes to every arm, by dotted key.
        jobs: How many runs are trained at a time.
        shard: (I, N) trains only every Nth seed, from the Ith.
        report_only: Train nothing.
        pool_versions: Pool runs that different versions of the code made.
        last_weights_only: Delete the finished runs' other checkpoints, to save disk.
        trust_code: Import the recipe's custom code, although it is the config.yaml of somebody else's run.
        baseline: Compare with this arm, in a report of its own.
        plan: Train nothing, and say how many seeds and images an effect needs.
        executor: Is given a task for each seed, as by `concurrent.futures`. Its workers must see `out`.
        slurm: Submit a job for each seed, with these options of sbatch. `{}` leaves them as they are.
        pool_machines: Let a seed's arms run on different kinds of machine.

    Returns:
        A dict with the rows of results.csv under "runs", and those of effects.csv under "effects". With
        `plan`, it has only the rows of that table, under "plan". A notebook shows it as the report.

    Examples:
        >>> arms = {"stop": {}, "whole": {"gradient.rule": "exact"}}
        >>> study = {"recipe": "demo", "seeds": [0, 1, 2, 3, 4], "arms": arms, "planned": ["whole"]}
        >>> frcnn.ablate(study, out="runs/study")["effects"][0]["verdict"]  # doctest: +SKIP
    """
    trains = not (report_only or plan)
    if jobs < 1:
        raise InputError(f"--jobs is at least 1, not {jobs}")
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"--shard {shard[0]} {shard[1]}: I counts from 0, and must be below N")
    if not trains and (last_weights_only or executor or slurm is not None):
        raise InputError(
            "--report-only and --plan leave the runs as they are, and cannot go with --last-weights-only, "
            "--slurm or an executor"
        )
    if executor and slurm is not None:
        raise InputError("Give an executor or slurm, and not both")
    with input_errors():
        changes = known_settings(settings or {}, "settings")
        if data is not None:
            changes["data.root"] = os.fspath(data)
        named = study if isinstance(study, Mapping) else os.fspath(study)
        loaded = load_study(named, changes, Path(out), trust_code)
        datasets = Datasets(loaded.trials, Path(out))
        if not plan:
            check_writable(Path(out))
        if trains:  # now with what its recipe leaves to the data
            loaded = load_study(named, changes, Path(out), trust_code, datasets)
        folder = StudyFolder(loaded, Path(out), pool_versions, isinstance(named, str), baseline)
        if not trains:
            folder.check_moved_data(datasets, required=any(key.startswith("data.") for key in changes))
            return folder.plan(jobs) if plan else folder.report()
        launch = Launch.as_here(jobs, pool_machines)._replace(
            allowed=Permissions(trust_code, accept_changes=pool_versions)
        )
        on_one_machine = shard[1] == 1 and executor is None and slurm is None
        schedule = Schedule(folder, datasets, loaded.shard(*shard), launch, last_weights_only, on_one_machine)
        if slurm is not None:
            failures = schedule.on_slurm(slurm)
        else:
            failures = schedule.through(executor) if executor else schedule.here()
        tables = folder.report()
    if failures:
        raise TrainingError("\n  ".join([f"{len(failures)} run(s) failed:", *failures]))
    return tables

"""The runs of a study that have not ended: done here, through an executor, or on Slurm.

Elsewhere, a seed is one task. So its arms are on one machine, and those that need others come after them.
Each way returns a message for each run that failed.
"""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from frcnn.ablation import pooling
from frcnn.ablation.datasets import Datasets
from frcnn.ablation.folder import StudyFolder
from frcnn.ablation.handover import copy_code, hand_over
from frcnn.ablation.launch import Launch, run_trials
from frcnn.ablation.results import status_of
from frcnn.ablation.trials import Trial


class Schedule:
    """Making one checks all that can be checked before any run starts."""

    def __init__(
        self,
        folder: StudyFolder,
        datasets: Datasets,
        trials: Sequence[Trial],
        launch: Launch,
        slim: bool,
        on_one_machine: bool,
    ) -> None:
        """With `slim`, a finished run keeps only its last weights."""
        study, out, started = folder.study, folder.out, folder.runs.started()
        self._folder, self._slim = folder, slim
        due = [trial for trial in trials if status_of(trial, out) == "incomplete"]
        copies = copy_code(study, due, out, launch.allowed.trust_code)
        present = pooling.present_data(study, study.trials, datasets) + pooling.present_weights(
            study, due, out
        )
        folder.check(present + pooling.present_versions(due, out), copies)
        self._due = pooling.with_one_precision(due, started, on_one_machine)
        steps = {
            each.arm: each.config.train.steps_for(len(datasets.manifest(each).train.examples)) for each in due
        }
        with folder.locked() if due else nullcontext():  # other shards save the same manifests
            self._launch = launch._replace(handovers=hand_over(due, datasets, copies, out), steps=steps)
        for trial in trials if slim else ():
            _keep_last_weights(trial, out)

    def here(self) -> list[str]:
        folder, failures = self._folder, []
        with closing(_run(self._due, folder.out, self._launch, self._slim)) as runs:
            for number, failure in enumerate(runs, 1):
                failures += [failure] if failure else []
                folder.save_results()
                if number < len(self._due):  # so that a change to frcnn or to an input wastes no further run
                    folder.check(pooling.present_versions(self._due, folder.out))
        return self._after(failures)

    def through(self, executor: Executor) -> list[str]:
        tasks = self._tasks()
        futures = {seed: executor.submit(task) for seed, task in tasks.items()}
        failures = []
        try:
            for seed, future in futures.items():
                try:
                    failures += future.result()
                except Exception as error:  # a lost worker must not cost the other seeds their report
                    failures.append(f"seed {seed}: {type(error).__name__}: {error}")
                print(f"Seed {seed} has ended", flush=True)
        except KeyboardInterrupt:
            for future in futures.values():
                future.cancel()
            raise
        return self._after(failures)

    def on_slurm(self, options: Mapping[str, Any]) -> list[str]:
        from frcnn.ablation.slurm import logs_folder, run_on_slurm

        out = self._folder.out
        run_on_slurm(
            [partial(_and_report, task, self._folder) for task in self._tasks().values()], out, options
        )
        left = [trial.folder(out) for trial in self._due if status_of(trial, out) == "incomplete"]
        return self._after(
            [f"{run} has not ended. See its output.txt, and {logs_folder(out)}" for run in left]
        )

    def _tasks(self) -> dict[int, partial[list[str]]]:
        by_seed = defaultdict(list)
        for trial in self._due:
            by_seed[trial.seed].append(trial)
        out = self._folder.out.absolute()
        return {seed: partial(_run_seed, own, out, self._launch, self._slim) for seed, own in by_seed.items()}

    def _after(self, failures: list[str]) -> list[str]:
        study = self._folder.study
        if self._due and any(trial.links for trial in study.trials):  # a trunk may have been made anew
            self._folder.check(pooling.present_weights(study, [], self._folder.out))
        return failures


def _run(trials: Sequence[Trial], out: Path, launch: Launch, slim: bool) -> Generator[str | None, None, None]:
    """Do those that have not ended, and yield each one's failure, or None."""
    due = [trial for trial in trials if status_of(trial, out) == "incomplete"]
    with closing(run_trials(due, out, launch)) as runs:
        for trial, failure in runs:
            if slim:
                _keep_last_weights(trial, out)
            yield failure


def _run_seed(trials: Sequence[Trial], out: Path, launch: Launch, slim: bool) -> list[str]:
    """One task, which may be run again after a pre-emption."""
    return list(filter(None, _run(trials, out, launch, slim)))


def _and_report(task: partial[list[str]], folder: StudyFolder) -> list[str]:
    failures = task()
    if all(status_of(trial, folder.out) != "incomplete" for trial in folder.study.trials):
        folder.report()
    return failures


def _keep_last_weights(trial: Trial, out: Path) -> None:
    if status_of(trial, out) == "finished":
        trial.folder(out).checkpoints.keep_last_weights()

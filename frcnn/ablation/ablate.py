"""A study from start to end: do the runs that are missing, then compare the arms."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from frcnn.ablation import pooling
from frcnn.ablation.launch import run_trials
from frcnn.ablation.report import REPORT_FILES, write_report, write_rows
from frcnn.ablation.results import Result, read_result, status_of
from frcnn.ablation.study import Study, Trial, load_study
from frcnn.disk.outputs import claim
from frcnn.errors import InputError, TrainingError, input_errors
from frcnn.runs.inputs import Seen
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
) -> dict[str, list[dict[str, Any]]]:
    """Train every arm of a study at every seed, and print and save the report. Calling it again resumes.

    `study` is a YAML file, the name of a shipped study, or a dict with such a file's contents. `settings`
    applies to every arm, by dotted key. The other arguments are the flags of `frcnn ablate`. Returns the rows
    of results.csv under "runs", and those of effects.csv under "effects".
    """
    if jobs < 1:
        raise InputError(f"--jobs is at least 1, not {jobs}")
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"--shard {shard[0]} {shard[1]}: I counts from 0, and must be below N")
    if report_only and last_weights_only:
        raise InputError("--report-only leaves the runs as they are, and cannot go with --last-weights-only")
    with input_errors():
        changes = known_settings(settings or {}, "settings")
        if data is not None:
            changes["data.root"] = os.fspath(data)
        named = study if isinstance(study, Mapping) else os.fspath(study)
        loaded = load_study(named, changes, Path(out), trust_code, read_data=not report_only)
        job = _Job(loaded, Path(out), pool_versions, last_weights_only)
        if report_only:
            job.check_moved_data(required=any(key.startswith("data.") for key in changes))
        failures = [] if report_only else job.run(job.study.shard(*shard), jobs)
        tables = job.report()
    if failures:
        raise TrainingError("\n  ".join([f"{len(failures)} run(s) failed:", *failures]))
    return tables


class _Job:
    """A study and its folder, which other shards may be writing to as well."""

    def __init__(self, study: Study, out: Path, pool_versions: bool, last_weights_only: bool) -> None:
        self.study, self.out = study, out
        self._pool_versions, self._last_weights_only = pool_versions, last_weights_only
        self._runs = pooling.Runs(study, out)
        self._ended: dict[Path, Result] = {}
        with self._lock() if out.is_dir() else nullcontext():
            self._unlisted = {name for _, run in self._runs.started() for name in run.unlisted}
            self._claim(REPORT_FILES)

    def check_moved_data(self, required: bool) -> None:
        """A report needs no data. But where the study names another place than a run did, it is compared."""
        moved = [trial for trial, run in self._runs.started() if run.settings.data != trial.config.data]
        present = []
        with nullcontext() if required else suppress(InputError):
            present = pooling.present_data(self.study, moved, self._runs.started(), self.out)
        pooling.check_agreement(self._recorded() + present, self._pool_versions)

    def run(self, trials: list[Trial], jobs: int) -> list[str]:
        """Those of `trials` that have not ended. Returns a message for each that failed."""
        due = [trial for trial in trials if status_of(trial, self.out) == "incomplete"]
        pooling.check_importable(due)
        started = self._runs.started()
        code = pooling.present_code(self.study, due, self.out)
        present = pooling.present_data(self.study, self.study.trials, started, self.out)
        present += pooling.present_weights(self.study, due, self.out)
        pooling.check_agreement(self._recorded() + present + code, self._pool_versions)
        due = pooling.with_one_precision(due, started)
        self._free_the_disk(trials)
        failures = []
        with closing(run_trials(due, self.out, jobs)) as runs:
            for number, (trial, failure) in enumerate(runs, 1):
                failures += [failure] if failure else []
                self._free_the_disk([trial])
                with self._lock(), self._claim(["results.csv"]):
                    write_rows([result.row() for result in self._results()], self.out / "results.csv")
                if number < len(due):  # so that a change to the code or an input wastes no further run
                    before = [each._replace(where="when the study began") for each in code]
                    now = pooling.present_code(self.study, due, self.out)
                    pooling.check_agreement(self._recorded() + before + now, self._pool_versions)
        if any(trial.links for trial in self.study.trials) and due:  # a trunk may have been made anew
            present = pooling.present_weights(self.study, [], self.out)
            pooling.check_agreement(self._recorded() + present, self._pool_versions)
        return failures

    def report(self) -> dict[str, list[dict[str, Any]]]:
        self.out.mkdir(parents=True, exist_ok=True)
        with self._lock():  # shards may end together; the last to write has seen every run
            results = self._results()
            pooled = pooling.check_agreement(self._recorded(), self._pool_versions)
            with self._claim(REPORT_FILES):
                text, comparisons = write_report(self.study, results, pooled, self.out)
        print(f"\n{text}\nSaved in {self.out}. Look at effects.png and training.png.")
        return {"runs": [each.row() for each in results], "effects": [each.row() for each in comparisons]}

    def _recorded(self) -> list[Seen]:
        return pooling.recorded(self._runs.started(), self.out)

    def _results(self) -> list[Result]:
        """A run that has ended is read once."""
        results = [
            self._ended.get(trial.folder(self.out).path) or read_result(self.study, trial, self.out)
            for trial in self.study.trials
        ]
        self._ended = {
            each.trial.folder(self.out).path: each for each in results if each.status != "incomplete"
        }
        return results

    def _free_the_disk(self, trials: list[Trial]) -> None:
        for trial in trials:
            if self._last_weights_only and status_of(trial, self.out) == "finished":
                trial.folder(self.out).checkpoints.keep_last_weights()

    def _claim(self, names: Iterable[str]) -> AbstractContextManager[None]:
        return claim(self.out, names, by="ablate", unlisted=self._unlisted, in_part=True)

    def _lock(self) -> FileLock:
        return FileLock(self.out / ".lock")

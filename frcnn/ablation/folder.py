"""A study and its folder, which other shards and other studies may be writing to as well."""

import textwrap
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from frcnn.ablation import pooling
from frcnn.ablation.comparisons import compare
from frcnn.ablation.machines import mixed_seeds
from frcnn.ablation.memo import Memo
from frcnn.ablation.plan import format_plan, plan
from frcnn.ablation.report import REPORT_FILES, report_folder, with_its_figures, write_report, write_rows
from frcnn.ablation.results import Result, read_result
from frcnn.ablation.study import Study
from frcnn.disk.outputs import claim
from frcnn.errors import InputError
from frcnn.machine.hardware import cores
from frcnn.runs.inputs import Seen

_MOST_READERS = 3  # each holds a run's detections


class Tables(dict[str, list[dict[str, Any]]]):
    """What `frcnn.ablate` returns: the rows of each table, by name. A notebook shows the report instead."""

    markdown = ""

    def _repr_markdown_(self) -> str:
        return self.markdown


class StudyFolder:
    def __init__(
        self, study: Study, out: Path, pool_versions: bool, has_a_name: bool, baseline: str | None
    ) -> None:
        self.study, self.out = study.against(baseline or study.baseline), out
        self.runs = pooling.Runs(self.study, out)
        self._pool_versions = pool_versions
        self._known_by = has_a_name, self.study.baseline != study.baseline
        with self._lock() if out.is_dir() else nullcontext():
            self._unlisted = {name for _, run in self.runs.started() for name in run.unlisted}
            self._claim(self._report_folder(), REPORT_FILES)

    def check(self, present: Iterable[Seen] = ()) -> list[str]:
        """Refuse unless the inputs of all that has been made agree, and with those that are `present`."""
        recorded = pooling.recorded(self.runs.started(), self.out)
        return pooling.check_agreement([*recorded, *present], self._pool_versions)

    def check_moved_data(self, required: bool) -> None:
        """A report needs no data. But where the study names another place than a run did, it is compared."""
        moved = [trial for trial, run in self.runs.started() if run.settings.data != trial.config.data]
        present = []
        with nullcontext() if required else suppress(InputError):
            present = pooling.present_data(self.study, moved, self.runs.started(), self.out)
        self.check(present)

    def save_results(self) -> None:
        """So far, for whoever is watching."""
        with self._lock():
            folder, memo = self._report_folder(), Memo(self.out)
            with self._claim(folder, ["results.csv"]):
                write_rows([result.row() for result in self._results(memo)], folder / "results.csv")
            memo.save()

    def report(self) -> Tables:
        self.out.mkdir(parents=True, exist_ok=True)
        with self._lock():  # shards may end together; the last to write has seen every run
            folder, memo = self._report_folder(), Memo(self.out)
            results = self._results(memo)
            pooled = self.check() + mixed_seeds(self.runs.started())
            comparisons = compare(self.study, results, self.out)
            with self._claim(folder, REPORT_FILES):
                text = write_report(self.study, results, comparisons, pooled, folder, memo)
            memo.save()
            tables = Tables(
                runs=[each.row() for each in results], effects=[each.row() for each in comparisons]
            )
            tables.markdown = with_its_figures(text, folder)
        print(f"\n{text}\nSaved in {folder}. Look at effects.png and training.png.")
        return tables

    def plan(self, jobs: int) -> Tables:
        results = self._results(Memo(self.out))
        rows = plan(self.study, results, compare(self.study, results, self.out), jobs)
        tables = Tables(plan=rows)
        text = format_plan(self.study, rows)
        tables.markdown = textwrap.indent(text, "    ")
        print(text)
        return tables

    def _results(self, memo: Memo) -> list[Result]:
        trials = self.study.trials
        with ThreadPoolExecutor(min(cores(), _MOST_READERS)) as pool:
            results = pool.map(lambda trial: read_result(self.study, trial, self.out, memo), trials)
            return list(tqdm(results, "Reading the runs", len(trials), leave=False, disable=None, delay=2))

    def _report_folder(self) -> Path:
        return report_folder(self.study, self.out, *self._known_by)

    def _claim(self, folder: Path, names: Iterable[str]) -> AbstractContextManager[None]:
        unlisted = self._unlisted if folder == self.out else ()
        return claim(folder, names, by="ablate", unlisted=unlisted, in_part=True)

    def _lock(self) -> FileLock:
        return FileLock(self.out / ".lock")

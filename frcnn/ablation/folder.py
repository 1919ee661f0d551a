"""A study and its folder, which other shards and other studies may be writing to as well."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from tqdm import tqdm

from frcnn.ablation import pooling
from frcnn.ablation.comparisons import compare
from frcnn.ablation.datasets import Datasets
from frcnn.ablation.handover import Paths
from frcnn.ablation.machines import mixed_seeds
from frcnn.ablation.memo import Memo
from frcnn.ablation.plan import format_plan, plan
from frcnn.ablation.report import REPORT_FILES, with_its_figures, write_report, write_rows
from frcnn.ablation.results import Result, read_result
from frcnn.ablation.statistics import MIN_SEEDS, VERDICTS
from frcnn.ablation.study import Question, Study
from frcnn.custom_code.code import Code
from frcnn.disk.locks import acquired
from frcnn.disk.outputs import read_mark, refuse_existing, write_mark
from frcnn.errors import InputError
from frcnn.machine.hardware import cores
from frcnn.runs.inputs import Sighting
from frcnn.runs.upgrade import report_mark

_LONGEST_WAIT = 3600  # seconds, for the shards that are ahead to write their reports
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
        self._memo = Memo(out)
        self.runs = pooling.Runs(self.study, out, self._memo)
        self._pool_versions = pool_versions
        self._known_by = has_a_name, self.study.baseline != study.baseline
        self.runs.started()
        self._report_folder()

    def check(self, present: Iterable[Sighting] = (), code: Mapping[Paths, Code] | None = None) -> list[str]:
        """Refuse unless the inputs of all that has been made agree, and with those that are `present`."""
        started = self.runs.started()
        metrics = [metric.own.path for metric in self.study.metrics if metric.own]
        sightings = [*pooling.recorded(started, self.out), *present]
        return pooling.check_agreement(
            sightings, self._pool_versions, pooling.code_edits(started, self.out, code or {}, metrics)
        )

    def check_moved_data(self, datasets: Datasets, required: bool) -> None:
        """A report needs no data. But where the study names another place than a run did, it is compared."""
        started, present = self.runs.started(), []
        moved = [
            trial for trial, run in started if run.settings.data != run.settings.data.at(trial.config.data)
        ]
        with nullcontext() if required else suppress(InputError):
            present = pooling.present_data(self.study, moved, datasets)
        self.check(present)

    def save_results(self) -> None:
        """Write results.csv as far as it goes, for whoever is watching."""
        with self.locked():
            write_rows([result.row() for result in self._results()], self._marked() / "results.csv")
            self._memo.save()

    def report(self) -> Tables:
        with self.locked():  # shards may end together; the last to write has seen every run
            results = self._results()
            pooled = self.check() + mixed_seeds(self.runs.started())
            study = self._after_its_verdicts()
            comparisons = compare(study, results, self.out)
            folder = self._marked(judged=[each.arm for each in comparisons if each.verdict in VERDICTS])
            text = write_report(study, results, comparisons, pooled, folder, self._memo)
            self._memo.save()
            tables = Tables(
                runs=[each.row() for each in results], effects=[each.row() for each in comparisons]
            )
            tables.markdown = with_its_figures(text, folder)
        print(f"\n{text}\nSaved in {folder}. Look at effects.png and training.png.")
        return tables

    def locked(self) -> AbstractContextManager[object]:
        return acquired(self.out / ".lock", _LONGEST_WAIT, f"Another process has held {self.out} for an hour")

    def plan(self, jobs: int) -> Tables:
        results = self._results()
        rows = plan(self.study, results, compare(self.study, results, self.out), jobs)
        with suppress(OSError):  # a folder that can only be read can be planned from too
            self._memo.save()
        tables = Tables(plan=rows)
        text = format_plan(self.study, rows)
        tables.markdown = textwrap.indent(text, "    ")
        print(text)
        return tables

    def _results(self) -> list[Result]:
        self._memo.refresh()
        trials = self.study.trials
        with ThreadPoolExecutor(min(cores(), _MOST_READERS)) as pool:
            results = pool.map(lambda trial: read_result(self.study, trial, self.out, self._memo), trials)
            return list(tqdm(results, "Reading the runs", len(trials), leave=False, disable=None, delay=2))

    def _report_folder(self) -> Path:
        """`out`, unless another study's report is there. Refuses a folder with the user's own such files."""
        has_a_name, other_baseline = self._known_by
        name = re.sub(r"[^\w-]+", "_", self.study.name)[:100]
        name += f"-against-{self.study.baseline}" if other_baseline else ""
        beside = (self.out / "reports" / (f"{name}-{number}" if number > 1 else name) for number in count(1))
        for folder in beside if other_baseline else chain([self.out], beside):
            mark = read_mark(folder) or report_mark(folder)
            if not mark:
                refuse_existing(folder, REPORT_FILES)
            if not mark or _is_the_same_study(mark, _mark_of(self.study), has_a_name):
                break
        return folder

    def _after_its_verdicts(self) -> Study:
        """Added seeds need more evidence, and a question that was changed after its answer is not planned."""
        study, seeds = self.study, sorted(self.study.seeds)
        looks, first_questions = _earlier_verdicts(self._report_folder())
        asked_again = {
            arm: first
            for arm, first in first_questions.items()
            if arm in list(study.arms)[1:] and first != study.question(arm)
        }
        return study._replace(
            look=[*looks, seeds].index(seeds),
            planned=tuple(arm for arm in study.planned if arm not in asked_again),
            asked_again=asked_again,
        )

    def _marked(self, judged: Sequence[str] = ()) -> Path:
        """The folder for the report, now marked as this study's. The `judged` arms are getting a verdict."""
        folder, seeds = self._report_folder(), sorted(self.study.seeds)
        looks, first_questions = _earlier_verdicts(folder)
        if judged and seeds not in looks:
            looks.append(seeds)
        first_questions = {arm: self.study.question(arm) for arm in judged} | first_questions
        write_mark(folder, _mark_of(self.study) | {"looks": looks, "first_questions": first_questions})
        return folder


def _earlier_verdicts(folder: Path) -> tuple[list[list[int]], dict[str, Question]]:
    """The seeds of each report that has given verdicts there, and the first question about each arm.

    An older release kept only its last seeds, and no question.
    """
    mark = read_mark(folder) or report_mark(folder)
    last = sorted({seed for _, seed in mark.get("runs", ())})
    looks = list(mark.get("looks", [last] if len(last) >= MIN_SEEDS else []))
    return looks, {arm: Question(*question) for arm, question in mark.get("first_questions", {}).items()}


def _mark_of(study: Study) -> dict[str, Any]:
    runs = [[trial.arm, trial.seed] for trial in study.trials]
    return {
        "command": "ablate",
        "name": study.name,
        "question": [study.metrics[0].name, study.baseline],
        "runs": runs,
    }


def _is_the_same_study(earlier: dict[str, Any], now: dict[str, Any], has_a_name: bool) -> bool:
    """A study's file may be renamed, or edited so that it keeps an arm, but not both.

    One from a dict has no name, and may only grow.
    """
    if "runs" not in earlier:
        return earlier.get("command") == "ablate"
    old_runs, runs = (set(map(tuple, mark["runs"])) for mark in (earlier, now))
    if has_a_name and earlier["name"] == now["name"]:
        return bool({arm for arm, _ in old_runs} & {arm for arm, _ in runs})
    return earlier["question"] == now["question"] and (old_runs == runs if has_a_name else old_runs <= runs)

"""Refusing to pool runs that differ in more than their arm and their seed: in settings, data or code."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from frcnn.ablation.metrics import check_defined
from frcnn.ablation.results import evaluation_record, training_status
from frcnn.ablation.study import Study, Trial
from frcnn.data.splits import fingerprint, load_split, load_training
from frcnn.errors import InputError
from frcnn.runs.checkpoints import last_step
from frcnn.runs.folder import Run, check_continuation, is_run, open_run
from frcnn.runs.provenance import code_fingerprint, find_module, own_code_fingerprints, own_modules
from frcnn.settings.config import Config
from frcnn.settings.data import DataSettings

_NOW = "now"


class Sighting(NamedTuple):
    """Something that has to be the same throughout a study, as it was in one place."""

    what: str
    digest: str
    where: str
    data: DataSettings | None = None  # None for code. Arms with other data settings may see other data.


class Runs:
    """A study's runs on the disk. Reading one is slow, so it is repeated only if its record changes."""

    def __init__(self, study: Study, out: Path) -> None:
        self._study, self._out = study, out
        self._known: dict[tuple[Path, bytes], Run] = {}

    def started(self) -> list[tuple[Trial, Run]]:
        """Refuses a run whose settings are not the study's, and a folder that holds something else."""
        started = []
        for trial in self._study.trials:
            folder = trial.folder(self._out)
            if not is_run(folder):
                check_continuation(folder, trial.config, {})
                continue
            key = folder, (folder / "run.json").read_bytes()
            if key not in self._known:
                self._known[key] = open_run(folder)
                if self._known[key].config != trial.config:
                    check_continuation(folder, trial.config, {})
            started.append((trial, self._known[key]))
        return started


def check_importable(trials: Iterable[Trial]) -> None:
    for module in own_modules(_configs(trials)):
        if module == "__main__":
            raise InputError(
                "A study's runs are processes of their own, which cannot import what this script or notebook "
                "defines. Move that code to a module"
            )
        if find_module(module) is None:
            raise InputError(f"cannot import {module}, which the study names. Is its folder on PYTHONPATH?")


def recorded(started: Iterable[tuple[Trial, Run]], out: Path) -> list[Sighting]:
    """The data and the code of all that the study has made."""
    sightings = []
    for trial, run in started:
        where = f"in {run.path}"
        for split, digest in run.data.items():
            sightings.append(Sighting(f"the {split} split", digest, where, trial.config.data))
        for start in _lasting_starts(run):
            sightings += _code_in(start, "frcnn", where)
        for evaluation in trial.evaluations:
            if record := evaluation_record(trial, evaluation, out):
                what = f"the split of the evaluation {evaluation.name}"
                sightings.append(Sighting(what, record["data"], where, evaluation.config.data))
                sightings += _code_in(record, f"frcnn, for the evaluation {evaluation.name}", where)
    return sightings


def present_data(study: Study, trials: Iterable[Trial]) -> list[Sighting]:
    """Loads their data, so that a fault in it, or a metric that it cannot give, is reported at once."""
    sightings = []
    wanted = {
        (trial.config.data, tuple(each.config.data for each in trial.evaluations)): trial for trial in trials
    }
    for trial in wanted.values():
        train, val = load_training(trial.config.data)
        check_defined([metric for metric in study.metrics if metric.evaluation is None], val)
        for name, split in (("train", train), ("val", val)):
            sightings.append(Sighting(f"the {name} split", fingerprint(split), _NOW, trial.config.data))
        loaded = {(trial.config.data, None): val}
        for evaluation in trial.evaluations:
            key: Any = evaluation.config.data, evaluation.split
            if key not in loaded:
                loaded[key] = load_split(evaluation.config.data, evaluation.split, train.classes)
            check_defined([each for each in study.metrics if each.evaluation == evaluation.name], loaded[key])
            what = f"the split of the evaluation {evaluation.name}"
            sightings.append(Sighting(what, fingerprint(loaded[key]), _NOW, evaluation.config.data))
    return sightings


def present_code(study: Study, due: Iterable[Trial], out: Path) -> list[Sighting]:
    """The user's own code always counts. frcnn's counts only where it is about to add to the results."""
    own = own_code_fingerprints(_configs(study.trials))
    uses = set()
    for trial in due:
        if training_status(trial.folder(out)) == "incomplete":
            uses.add("frcnn")
        for evaluation in trial.evaluations:
            if not evaluation_record(trial, evaluation, out):
                uses.add(f"frcnn, for the evaluation {evaluation.name}")
    code = code_fingerprint()
    return _code_in({"own_code": own}, "frcnn", _NOW) + [Sighting(use, code, _NOW) for use in sorted(uses)]


def check_agreement(sightings: Iterable[Sighting], pool_versions: bool) -> list[str]:
    """Refuse other data, and other code unless `pool_versions`. Returns a line for each code that differs."""
    places: dict[tuple[str, DataSettings | None], dict[str, str]] = defaultdict(dict)
    for what, digest, where, data in sightings:
        places[what, data].setdefault(digest, where)
    other_data: list[str] = []
    other_code: list[str] = []
    for (what, data), seen in places.items():
        if len(seen) > 1:
            line = f"{what}: {', '.join(f'{digest} {where}' for digest, where in seen.items())}"
            (other_data if data else other_code).append(line)
    if other_data:
        raise InputError(
            "\n  ".join(["Results on different images or annotations cannot be pooled:", *other_data])
            + "\nChoose another --out. With --report-only and no --data, the runs that are there are reported"
        )
    if other_code and not pool_versions:
        raise InputError(
            "\n  ".join(["Results of different versions of the code cannot be pooled:", *other_code])
            + "\nChoose another --out, or remove the runs of the old version. "
            "If the change cannot affect the results, add --pool-versions"
        )
    return other_code


def _configs(trials: Iterable[Trial]) -> Iterator[Config]:
    for trial in trials:
        yield from (trial.config, *(evaluation.config for evaluation in trial.evaluations))


def _code_in(record: dict[str, Any], frcnn: str, where: str) -> list[Sighting]:
    """Version 0.1 did not record the user's own code."""
    digests = {f"the module {name}": digest for name, digest in record.get("own_code", {}).items()}
    digests |= {frcnn: record["code"]} if "code" in record else {}
    return [Sighting(what, digest, where) for what, digest in digests.items()]


def _lasting_starts(run: Run) -> Iterator[dict[str, Any]]:
    """Not those that saved nothing, so that code which crashed at once can be mended."""
    steps = [start.get("step", 0) for start in run.starts]
    steps.append(last_step(run.path) if training_status(run.path) == "incomplete" else math.inf)
    return (start for number, start in enumerate(run.starts) if steps[number + 1] > steps[number])

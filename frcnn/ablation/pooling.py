"""Refusing to pool runs that differ in more than their arm and their seed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from frcnn.ablation.datasets import Datasets
from frcnn.ablation.handover import Paths, code_named
from frcnn.ablation.memo import Memo, MemoizedRun
from frcnn.ablation.metrics import check_defined
from frcnn.ablation.results import evaluation_record
from frcnn.ablation.study import Study
from frcnn.ablation.trials import Evaluation, Trial
from frcnn.custom_code.code import Code
from frcnn.custom_code.differences import differences
from frcnn.data.identity import fingerprint
from frcnn.data.records import Split
from frcnn.errors import InputError
from frcnn.prepare.continuation import check_continuation, edits_without_a_copy
from frcnn.runs.initial_weights import identity_at_hand, initial_weights, source_digest
from frcnn.runs.inputs import Inputs, Sighting, disagreements
from frcnn.runs.provenance import code_fingerprint, installed_versions
from frcnn.runs.run import Run
from frcnn.settings.config import with_settings

_NOW = "now"

Started = Sequence[tuple[Trial, Run]]


class Runs:
    """A study's runs on the disk. Reading one is slow, so one that has ended is read once."""

    def __init__(self, study: Study, out: Path, memo: Memo) -> None:
        self._study, self._out, self._memo = study, out, memo
        self._ended: dict[Path, Run] = {}

    def started(self) -> Started:
        """Refuses a run whose settings are not the study's, and a folder that holds something else."""
        started = []
        for trial in self._study.trials:
            folder = trial.folder(self._out)
            if not folder.has_begun:
                folder.check_free()
                continue
            run = self._ended.get(folder.path)
            if run is None:
                has_ended = folder.status != "incomplete"
                run = MemoizedRun(folder, self._memo)
                # Another arm's run moves with the study's folder. Whether it is the same is asked later.
                linked = replace(run.inputs, data={}) if trial.links else Inputs()
                check_continuation(run, trial.config, replace(linked, precision=trial.config.model.precision))
                if has_ended:
                    self._ended[folder.path] = run
            started.append((trial, run))
        return started


def with_one_precision(trials: Iterable[Trial], started: Started, on_one_machine: bool) -> list[Trial]:
    """`auto` means in the whole study what it meant in its first run.

    Several machines that begin at once could each choose another, so they get the one that all have.
    """
    at_first = "auto" if on_one_machine else "float32"
    chosen = [run.inputs.precision for trial, run in started if trial.config.model.precision == "auto"]
    change = {"model.precision": next((precision for precision in chosen if precision != "auto"), at_first)}
    return [
        trial._replace(config=with_settings(trial.config, change))
        if trial.config.model.precision == "auto"
        else trial
        for trial in trials
    ]


def recorded(started: Started, out: Path) -> list[Sighting]:
    """The inputs of all that the study has made, but for its custom code."""
    sightings: list[Sighting] = []
    for trial, run in started:
        where = f"in {run}"
        sightings += (run.inputs if run.has_work else Inputs(run.inputs.data)).sightings(where, trial.config)
        for start in run.lasting_starts():
            sightings += _versions(start, where)
        for evaluation in trial.evaluations:
            if record := evaluation_record(trial, evaluation, out):
                sightings += [
                    _split_of(evaluation, record["data"], where),
                    *_versions(record, where, evaluation),
                ]
    return sightings


def present_data(study: Study, trials: Iterable[Trial], datasets: Datasets) -> list[Sighting]:
    """Reads their data, so that a fault in it, or a metric that it cannot give, is reported at once."""
    sightings: list[Sighting] = []
    to_check: dict[tuple[str | None, str], Split] = {}
    for trial in {trial.arm: trial for trial in trials}.values():
        manifest = datasets.manifest(trial)
        sightings += Inputs(manifest.fingerprints).sightings(_NOW, trial.config)
        to_check[None, manifest.fingerprints["scored"]] = manifest.val
        for each in trial.evaluations:
            split = datasets.split(trial, each)
            to_check[each.name, fingerprint(split)] = split
            sightings.append(_split_of(each, fingerprint(split), _NOW))
    for (name, _), split in to_check.items():
        check_defined([metric for metric in study.metrics if metric.evaluation == name], split)
    return sightings


def present_weights(study: Study, due: Iterable[Trial], out: Path) -> list[Sighting]:
    """The initial weights and proposals that the due runs would start from.

    Weights are fetched only for a run that is about to begin from them.
    """
    beginning = [trial for trial in due if not trial.folder(out).has_work]
    needed = {_weights_of(trial) for trial in beginning if "train.init_from" not in trial.links}
    sightings: list[Sighting] = []
    for key, trial in {_weights_of(trial): trial for trial in study.trials}.items():
        if not trial.unfinished(trial.links, out):
            weights = (
                initial_weights(trial.config).identity if key in needed else identity_at_hand(trial.config)
            )
            sightings += Inputs(weights=weights, source=source_digest(trial.config)).sightings(
                _NOW, trial.config
            )
    return sightings


def present_versions(due: Iterable[Trial], out: Path) -> list[Sighting]:
    """The installed versions of frcnn, TensorFlow and Keras, where they are about to add to the results."""
    present, sightings = {"code": code_fingerprint(), "packages": installed_versions()}, []
    for trial in due:
        if trial.folder(out).status == "incomplete":
            sightings += _versions(present, _NOW)
        for evaluation in trial.evaluations:
            if not evaluation_record(trial, evaluation, out):
                sightings += _versions(present, _NOW, evaluation)
    return sightings


def code_edits(
    started: Started, out: Path, present: Mapping[Paths, Code], metrics: Iterable[str]
) -> dict[str, str]:
    """The difference, under a line that says where, for each custom code that is not the same everywhere."""
    copies: dict[Paths, dict[str, tuple[Code, str]]] = defaultdict(dict)
    edits = {}
    for trial, run in started:
        for name, paths in code_named(trial).items():
            if paths and run.has_work:  # code that failed before it saved anything can be mended
                code = run.code if name is None else trial.evaluation(out, name).code()
                copies[paths].setdefault(str(code.digests()), (code, f"in {run}"))
                if name is None and (altered := run.altered_code()):
                    edits[f"the copy of the code in {run} has been edited"] = altered
                if name is None and paths in present and (newer := edits_without_a_copy(run, present[paths])):
                    edits[f"the code of {', '.join(paths)} may have changed"] = newer
    named = {path for paths in (*copies, *present, metrics) for path in paths}
    for paths, versions in copies.items():
        others = [*versions.values(), *([(present[paths], _NOW)] if paths in present else [])]
        others = [(code, where) for code, where in others if code.digests()]
        for code, where in others[1:]:
            if edit := differences(others[0][0], code, unused=named - set(paths)):
                edits[
                    f"the code of {', '.join(paths)} changed: it is not the same {others[0][1]} and {where}"
                ] = edit
    return edits


def check_agreement(
    sightings: Iterable[Sighting], pool_versions: bool, edits: Mapping[str, str] | None = None
) -> list[str]:
    """Refuse other inputs; other code, unless `pool_versions`. Returns a line for each code that differs."""
    found, edits = disagreements(sightings), edits or {}
    other_code = [line for kind, line in found if kind == "code"] + list(edits)
    if others := [line for kind, line in found if kind != "code"]:
        raise InputError(
            "\n  ".join(
                ["Results from different data, weights, proposals or precision cannot be pooled:", *others]
            )
            + "\nChoose another --out. With --report-only and no --data, the runs that are there are reported"
        )
    if other_code and not pool_versions:
        heading = "\n  ".join(["Results of different versions of the code cannot be pooled:", *other_code])
        advice = (
            "Choose another --out, or remove the runs of the old version. "
            "If the change cannot affect the results, add --pool-versions"
        )
        raise InputError("\n".join([heading, *dict.fromkeys(edits.values()), advice]))
    return other_code


def _weights_of(trial: Trial) -> tuple[Any, ...]:
    return trial.config.model.weights, trial.config.train.init_from, trial.config.proposals.source


def _split_of(evaluation: Evaluation, digest: str, where: str) -> Sighting:
    return Sighting(
        "data", f"the split of the evaluation {evaluation.name}", digest, where, evaluation.config.data
    )


def _versions(
    made_with: Mapping[str, Any], where: str, evaluation: Evaluation | None = None
) -> list[Sighting]:
    """The versions of frcnn, TensorFlow and Keras in a record of provenance."""
    versions = {"frcnn": made_with.get("code")}
    for name, version in made_with.get("packages", {}).items():
        if name.startswith(("tensorflow", "keras")):
            versions["TensorFlow" if name.startswith("tensorflow") else "Keras"] = version
    part = f", for the evaluation {evaluation.name}," if evaluation else ""
    return [Sighting("code", name + part, version, where) for name, version in versions.items() if version]

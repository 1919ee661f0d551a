"""What a study gives the process of each run, so that it reads no annotations and none of the user's code."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from frcnn.ablation.datasets import Datasets
from frcnn.ablation.study import Study
from frcnn.ablation.trials import Trial
from frcnn.custom_code.code import Code
from frcnn.custom_code.modules import MAIN, find_module
from frcnn.data.manifest import NO_SPLIT, Manifest
from frcnn.errors import InputError
from frcnn.inference.load import NETWORK
from frcnn.prepare.prepare import code_for
from frcnn.runs.run import Run

MANIFESTS = "manifests"

Paths = tuple[str, ...]  # of the code that a run or an evaluation names


class Prepared(NamedTuple):
    """What a study has resolved for a run's training, or for one of its evaluations."""

    manifest: Path | None  # None for generated scenes
    code: Code


Handover = dict[str | None, Prepared]  # by evaluation, and under None for the training


def code_named(trial: Trial) -> dict[str | None, Paths]:
    """The custom code that a trial names: by evaluation, and under None for the training."""
    named: dict[str | None, Paths] = {None: tuple(trial.config.code_paths())}
    return named | {each.name: tuple(each.config.code_paths(NETWORK)) for each in trial.evaluations}


def copy_code(study: Study, due: Iterable[Trial], out: Path, trust_code: bool) -> dict[Paths, Code]:
    """A copy of all that the study names, as it is now. The runs that are `due` must find all of theirs."""
    needed = {paths for trial in due for paths in code_named(trial).values()}
    recipes, copies = list(map(Run, study.recipes)), dict[Paths, Code]()
    for trial in sorted(study.trials, key=lambda trial: not trial.folder(out).has_work):
        folder = trial.folder(out)
        for name, paths in code_named(trial).items():
            if paths in copies:
                continue
            run = Run(folder) if paths and folder.has_begun and folder.has_work else None
            continued, others = (run, recipes) if name is None else (None, [*filter(None, [run]), *recipes])
            # Code that will not be run is only compared, and needs no consent.
            is_needed = paths in needed
            copies[paths] = code_for(paths, continued, others, trust_code or not is_needed, is_needed)
    for paths in needed:
        for path in paths:
            _check_found(path, copies[paths])
    return copies


def hand_over(
    due: Iterable[Trial], datasets: Datasets, copies: Mapping[Paths, Code], out: Path
) -> dict[str, Handover]:
    """Save the manifests under `out`, and return each arm's inputs."""
    saved: dict[str, Path] = {}

    def save(manifest: Manifest) -> Path | None:
        if not manifest.val.examples[0].identity:
            return None
        marks = [(str(example.source), example.is_near_copy) for example in manifest.val.examples]
        inherited = [example.digest for example in manifest.inherited.examples], manifest.inherited[1:]
        name = hashlib.sha256(repr((manifest.fingerprints, marks, inherited)).encode()).hexdigest()[:16]
        if name not in saved:
            saved[name] = (out / MANIFESTS / f"{name}.npz").absolute()
            manifest.save(saved[name])
        return saved[name]

    handovers: dict[str, Handover] = {}
    for arm, trial in {trial.arm: trial for trial in due}.items():
        manifests: dict[str | None, Manifest] = {None: datasets.manifest(trial)}
        manifests |= {
            each.name: Manifest(NO_SPLIT, datasets.split(trial, each), "") for each in trial.evaluations
        }
        named = code_named(trial)
        handovers[arm] = {name: Prepared(save(each), copies[named[name]]) for name, each in manifests.items()}
    return handovers


def _check_found(path: str, code: Code) -> None:
    module = path.partition(":")[0]
    if module == MAIN and not code.has(path):
        raise InputError(f"The study names {path}, which this script or notebook does not define")
    if not code.has(path) and find_module(module) is None:
        raise InputError(f"cannot import {module}, which the study names. Is its folder on PYTHONPATH?")

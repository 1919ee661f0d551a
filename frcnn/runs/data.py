"""A run's data: what it was trained on, and so what it may be scored on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from frcnn.data.identity import fingerprint
from frcnn.data.pictures import NO_PICTURES
from frcnn.data.records import Example, Split
from frcnn.data.separation import pictures, without_seen
from frcnn.data.splits import is_held_out, load_split, load_training
from frcnn.errors import InputError
from frcnn.evaluation.evidence import read_evidence
from frcnn.runs.folder import RunFolder, Trained
from frcnn.runs.run import Run
from frcnn.settings.config import Config
from frcnn.settings.data import LOCATION_FIELDS, DataSettings

Planned = Mapping[Path, Trained]  # by folder, what the runs of a study will have been trained on
NONE_PLANNED: Planned = MappingProxyType({})


class TrainingData(NamedTuple):
    train: Split
    val: Split  # the part that may be scored
    trained: Trained  # `train`, and what the runs that this one builds on were trained on
    fingerprints: dict[str, str]  # for `Inputs.data`


def load_for_training(config: Config, run: Run | None, planned: Planned = NONE_PLANNED) -> TrainingData:
    """`run` is the one that is continued, if any."""
    recorded = run.trained_on() if run and run.has_work else None
    # The runs that it builds on may be gone by now.
    earlier = recorded if recorded and config.builds_on else _inherited(config, run, planned)
    train, val = load_training(config.data, seen=earlier.pictures, measure_range=run is None)
    fingerprints = {"train": fingerprint(train), "val": fingerprint(val)}
    trained = recorded or Trained(pictures(train, config.data)).joined(earlier)
    scored = _noted(without_seen(val, trained.pictures, config.data), trained)
    same = len(scored.examples) == len(val.examples)
    fingerprints["scored"] = fingerprints["val"] if same else fingerprint(scored)
    if earlier.unknown and run is None and is_held_out(config.data, None):
        for name in earlier.unknown:
            _refuse_its_own_dataset(RunFolder(name), [*train.examples, *val.examples])
    return TrainingData(train, scored, trained, fingerprints)


def load_for_scoring(run: Run, name: str | None) -> Split:
    """The part of a split that the run was not trained on, with the run's classes."""
    data = run.settings.data
    trained = trained_on(run, data)
    if "proposals.source" in run.changes:
        trained = trained.joined(trained_by_source(run.settings))
    if str(run) in trained.unknown and is_held_out(data, name):
        split = load_split(data, name, run.classes)
        if fingerprint(split) == run.inputs.data["val"]:
            return _noted(split, trained)
        _refuse_its_own_dataset(run, load_split(data, name, run.classes, NO_PICTURES).examples)
    return _noted(load_split(data, name, run.classes, trained.pictures), trained)


def trained_on(run: Run, elsewhere: DataSettings) -> Trained:
    """From the run's record, or else from its data, which may now lie `elsewhere`."""
    recorded, own = run.trained_on(), run.trained_with
    if recorded is not None:
        return recorded
    moved = replace(own.data, **{name: getattr(elsewhere, name) for name in LOCATION_FIELDS})
    earlier = _inherited(replace(own, data=moved), run)
    if not run.inputs.data or own.data.generated:
        return earlier
    for data in dict.fromkeys([moved, own.data]):
        with suppress(InputError):
            train = load_training(data, measure_range=False)[0]
            if fingerprint(train) == run.inputs.data["train"]:
                return Trained(pictures(train, data)).joined(earlier)
    return Trained(unknown=(str(run),)).joined(earlier)


def trained_by_source(config: Config, planned: Planned = NONE_PLANNED) -> Trained:
    """What the run that `proposals.source` names was trained on."""
    return _inherited(replace(config, train=replace(config.train, init_from=None)), None, planned)


def input_files(run: Run, split: Split) -> list[Path]:
    named = [Path(getattr(run.settings.data, key) or "") for key in ("train_annotations", "val_annotations")]
    return named + [example.source for example in split.examples if isinstance(example.source, Path)]


def _inherited(config: Config, run: Run | None, planned: Planned = NONE_PLANNED) -> Trained:
    """What the runs that `config` builds on were trained on. `run` is its own, if that has begun."""
    trained = Trained()
    for path in config.builds_on:
        if path in planned:
            trained = trained.joined(planned[path])
            continue
        if run is None or not run.has_work:
            earlier: Run | None = Run(path)
        else:  # they may have moved together, and a later run may have taken the name
            found = [
                Run(place) for place in (path, run.path.parent / path.name) if RunFolder(place).has_begun
            ]
            earlier = next((each for each in found if _began(each) < _began(run)), None)
        trained = trained.joined(
            trained_on(earlier, config.data) if earlier else Trained(unknown=(str(path),))
        )
    return trained


def _began(run: Run) -> str:
    return run.starts[0].get("time", "")


def _refuse_its_own_dataset(run: RunFolder, examples: Sequence[Example]) -> None:
    """A folder with an image that the run was scored on is likely to have those that it was trained on."""
    if not run.has_begun:
        return
    evidence = read_evidence(run.evaluation().path)
    scored = {(image.file_name, image.size) for image in evidence.truth.images} if evidence else None
    if scored is None or any((example.name, example.size) in scored for example in examples):
        raise InputError(
            f"This data may hold images that {run} was trained on. The run has no list of them, and its own "
            f"data is no longer as it was, at {Run(run).settings.data.root}. Put that back, or give new "
            "images as a split of their own, such as a folder val/"
        )


def _noted(split: Split, trained: Trained) -> Split:
    notes = [
        f"The training images of {name} were not found, so '{split.name}' is not checked against them"
        for name in trained.unknown
    ]
    return replace(split, notes=(*split.notes, *notes))

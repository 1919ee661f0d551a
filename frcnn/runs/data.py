"""A run's data: what it was trained on, and so what it may be scored on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frcnn.data.identity import fingerprint
from frcnn.data.pictures import NO_PICTURES, Pictures
from frcnn.data.records import Split
from frcnn.data.separation import pictures, without_seen
from frcnn.data.splits import is_held_out, load_split, load_training
from frcnn.errors import InputError
from frcnn.evaluation.resampling import read_evidence
from frcnn.runs.run import Run
from frcnn.settings.config import Config
from frcnn.settings.data import LOCATION_FIELDS, DataSettings


class TrainingData(NamedTuple):
    train: Split
    val: Split  # the part that may be scored
    trained: Pictures  # of `train`, and of the runs that this one begins from
    fingerprints: dict[str, str]  # for `Inputs.data`


def load_for_training(config: Config, run: Run | None) -> TrainingData:
    """`run` is the one that is continued, if any."""
    train, val = load_training(config.data, measure_depth=run is None)
    fingerprints = {"train": fingerprint(train), "val": fingerprint(val)}
    if config.data.generated:
        return TrainingData(
            train, val, _inherited(config, val)[0], fingerprints | {"scored": fingerprints["val"]}
        )
    trained = None
    if run and run.has_work and run.inputs.data.get("train") == fingerprints["train"]:
        trained = run.trained_pictures()  # the run that it began from may be gone
    if trained is None:
        inherited, val = _inherited(config, val, is_resumed=run is not None)
        trained = np.concatenate([pictures(train, config.data), inherited])
    scored = without_seen(val, trained, config.data)
    same = len(scored.examples) == len(val.examples)
    fingerprints["scored"] = fingerprints["val"] if same else fingerprint(scored)
    return TrainingData(train, scored, trained, fingerprints)


def load_for_scoring(run: Run, name: str | None) -> Split:
    """The part of a split that the run was not trained on, with the run's classes."""
    data = run.settings.data
    trained = NO_PICTURES if data.generated else trained_on(run, data)
    if trained is not None:
        return load_split(data, name, run.classes, trained)
    split = load_split(data, name, run.classes)
    if fingerprint(split) != run.inputs.data["val"] and is_held_out(data, name):
        split = load_split(data, name, run.classes, NO_PICTURES)
        _refuse_its_own_dataset(run, split)
    return _unverified(split, run)


def trained_on(run: Run, elsewhere: DataSettings) -> Pictures | None:
    """From the run's record, or else from its data, which may now lie `elsewhere`. None if that is gone."""
    recorded, own = run.trained_pictures(), run.trained_with
    if recorded is not None:
        return recorded
    if not run.inputs.data or own.data.generated:
        return NO_PICTURES
    moved = replace(own.data, **{name: getattr(elsewhere, name) for name in LOCATION_FIELDS})
    for data in dict.fromkeys([moved, own.data]):
        with suppress(InputError):
            train, val = load_training(data, measure_depth=False)
            if fingerprint(train) == run.inputs.data["train"]:
                inherited = _inherited(replace(own, data=data), val, is_resumed=True, after=run)[0]
                return np.concatenate([pictures(train, data), inherited])
    return None


def input_files(run: Run, split: Split) -> list[Path]:
    named = [Path(getattr(run.settings.data, key) or "") for key in ("train_annotations", "val_annotations")]
    return named + [example.source for example in split.examples if isinstance(example.source, Path)]


def _inherited(
    config: Config, val: Split, is_resumed: bool = False, after: Run | None = None
) -> tuple[Pictures, Split]:
    """What `train.init_from` was trained on, and `val`, with a note if that is not known."""
    if config.train.init_from is None:
        return NO_PICTURES, val
    path = Path(config.train.init_from).expanduser()
    if is_resumed and not path.exists():
        return NO_PICTURES, val
    earlier = Run(path)
    if after and earlier.starts[0].get("time", "") >= after.starts[0].get(
        "time", ""
    ):  # it took the name since
        return NO_PICTURES, val
    trained = trained_on(earlier, config.data)
    if trained is not None:
        return trained, val
    if not is_resumed and is_held_out(config.data, None):
        _refuse_its_own_dataset(earlier, load_split(config.data, None, val.classes, NO_PICTURES))
    return NO_PICTURES, _unverified(val, earlier)


def _refuse_its_own_dataset(run: Run, whole: Split) -> None:
    """A folder with an image that the run was scored on is likely to have those that it was trained on."""
    evidence = read_evidence(run.evaluation().path)
    scored = {(image.file_name, image.size) for image in evidence.truth.images} if evidence else None
    if scored is None or any((example.name, example.size) in scored for example in whole.examples):
        raise InputError(
            f"This data may hold images that {run} was trained on. The run has no list of them, and its own "
            f"data is no longer as it was, at {run.trained_with.data.root}. Put that back, or give new "
            "images as a split of their own, such as a folder val/"
        )


def _unverified(split: Split, run: Run) -> Split:
    note = f"The training images of {run} were not found, so '{split.name}' is not checked against them"
    return replace(split, notes=(*split.notes, note))

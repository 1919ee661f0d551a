"""From the `data` settings to checked splits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from frcnn.data.annotations import Annotations, without_copies
from frcnn.data.classes import chosen, matched, with_cases_merged, with_lookalikes_noted
from frcnn.data.examples import build_split, decoded
from frcnn.data.files import abridged
from frcnn.data.formats import Source, read_file, read_source
from frcnn.data.pictures import NO_PICTURES, Pictures
from frcnn.data.records import Category, Split
from frcnn.data.separation import compared, first_by_id, hold_out, separated, without, without_seen
from frcnn.data.sources import (
    NamedSource,
    split_source,
    splits_under_root,
    training_source,
    validation_source,
)
from frcnn.data.split_names import UNSPLIT, match_split
from frcnn.data.unused import in_test_folders, unused_parts
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings


def load_training(
    settings: DataSettings,
    *,
    seen: Pictures = NO_PICTURES,
    decode_all: bool = False,
    measure_range: bool = True,
) -> tuple[Split, Split]:
    """The training and validation splits. A label means the same class in both.

    `seen` are pictures that the weights have been trained on already, which are of no use in a hold-out.
    """
    if settings.generated:
        train = _at_most(_scenes("train", settings, None), "train_limit", settings)
        return train, _at_most(_scenes("val", settings, train.classes), "val_limit", settings)
    train_source, val_source = training_source(settings), validation_source(settings)
    train = _load_for_training(settings, None, train_source)
    if val_source is None:
        train, val = hold_out(train, settings, seen)
    else:
        val = _load(val_source, settings, train.classes)
    parts = _as_used(train, val, settings)
    train, val = decoded(parts, settings, measure_range=measure_range, decode_all=decode_all)
    if all(example.crowd.all() for example in train.examples):
        raise InputError(f"{train_source.source.annotations}: '{train.name}' has no boxes to train on")
    used = [named.source for named in (train_source, val_source) if named]
    return train, replace(val, notes=(*val.notes, *_unused(settings, used)))


def load_split(
    settings: DataSettings, name: str | None, classes: Sequence[Category], trained: Pictures | None = None
) -> Split:
    """One split, or the validation split for None, with labels that are positions in a run's `classes`.

    Classes that only this split has follow the run's in its table. Given the pictures that the run was
    `trained` on, it is the part of the split that may be scored.
    """
    name = settings.val_split if name is None else name
    if settings.generated:
        return _at_most(_scenes(name, settings, classes), f"{name}_limit", settings)
    is_train, is_val = (match_split(name, [own]) for own in (settings.train_split, settings.val_split))
    if is_held_out(settings, name):
        split = _held_out(_load_for_training(settings, classes), settings, trained)
    elif is_train and name != UNSPLIT:
        split = _load_for_training(settings, classes)
        if validation_source(settings) is None:
            split = _training_part(split, settings, trained)
    else:
        split = _test_folders(name, settings, classes) or _load(
            split_source(name, settings), settings, classes
        )
    if is_train or is_val:
        split = _at_most(split, "val_limit" if is_val else "train_limit", settings)
    if trained is not None and split.annotated:
        split = (
            _training_images(split, trained, settings) if is_train else without_seen(split, trained, settings)
        )
    # The scale of 16-bit images is the run's, if it has one.
    return decoded([split], settings, measure_range=False)[0]


def is_held_out(settings: DataSettings, name: str | None) -> bool:
    """Whether `name` stands for a validation split that the dataset lacks."""
    is_val = name is None or (name != UNSPLIT and match_split(name, [settings.val_split]) is not None)
    return is_val and not settings.generated and validation_source(settings) is None


def load_stored(settings: DataSettings, name: str) -> Split:
    """One split as it lies on disk, with its own classes, nothing held out and every image decoded."""
    if name == UNSPLIT:
        split = _load_for_training(settings, None, split_source(name, settings))
    else:
        split = _test_folders(name, settings, None) or _load(split_source(name, settings), settings, None)
    return decoded([split], settings, measure_range=True, decode_all=True)[0]


def read_annotations(path: Path, settings: DataSettings | None = None) -> Annotations:
    """One annotation file without its images."""
    annotations = read_file(path)
    _refuse_only_crowds(annotations)
    return _of_classes(annotations, None, settings or DataSettings())


def _as_used(train: Split, val: Split, settings: DataSettings) -> tuple[Split, Split]:
    return separated(_at_most(train, "train_limit", settings), _at_most(val, "val_limit", settings), settings)


def _held_out(whole: Split, settings: DataSettings, trained: Pictures | None) -> Split:
    """The hold-out, if this is the folder that was trained on. Any other is scored whole."""
    if trained is None:
        return hold_out(whole, settings)[1]
    whole, seen = compared(whole, trained, settings)
    if seen.any():
        with suppress(InputError):  # from a folder that could not have been trained on
            train, val = hold_out(whole, settings, trained)
            if compared(_as_used(train, val, settings)[0], trained, settings)[1].all():
                return val
    return replace(whole, name=settings.val_split)


def _training_part(whole: Split, settings: DataSettings, trained: Pictures | None) -> Split:
    with suppress(InputError):
        return hold_out(whole, settings, NO_PICTURES if trained is None else trained)[0]
    return hold_out(whole, settings)[0]


def _training_images(split: Split, trained: Pictures, settings: DataSettings) -> Split:
    """A run's own training split can be asked for by name. Another dataset's is like any other split."""
    split, seen = compared(split, trained, settings)
    if seen.mean() <= 0.5:
        return without_seen(split, trained, settings)
    split = without(split, ~seen, "images left out, because they were not trained on")
    note = f"The run was trained on '{split.name}', so this score says nothing about new images"
    return replace(split, notes=(*split.notes, note))


def _load(named: NamedSource, settings: DataSettings, classes: Sequence[Category] | None) -> Split:
    return _built(named.name, _read(named.source, settings), settings, classes)


def _load_for_training(
    settings: DataSettings, classes: Sequence[Category] | None, named: NamedSource | None = None
) -> Split:
    named = named or training_source(settings)
    annotations = _read(named.source, settings)
    is_test = in_test_folders(annotations, named)
    if settings.split_by != "id" and is_test.any() and not is_test.all():
        names = [file.path.name for file in compress(annotations.files, is_test)]
        annotations = annotations.of_images(~is_test).noting("images in a test folder left out", names)
    return _built(named.name, annotations, settings, classes)


def _test_folders(name: str, settings: DataSettings, classes: Sequence[Category] | None) -> Split | None:
    """The test split of a dataset that has none but what training leaves out."""
    if not match_split("test", [name]) or match_split(name, splits_under_root(settings)):
        return None
    named = training_source(settings)
    annotations = _read(named.source, settings)
    is_test = in_test_folders(annotations, named)
    return _built(name, annotations.of_images(is_test), settings, classes) if is_test.any() else None


def _read(source: Source, settings: DataSettings) -> Annotations:
    def siblings() -> list[Source]:
        sources = set(splits_under_root(settings).values())
        if settings.train_annotations and settings.val_annotations:
            sources |= {
                named.source for named in (training_source(settings), validation_source(settings)) if named
            }
        return sorted(sources - {source}, key=str)

    return read_source(source, siblings)


def _built(
    name: str, annotations: Annotations, settings: DataSettings, classes: Sequence[Category] | None
) -> Split:
    if classes is None:
        _refuse_only_crowds(annotations)
    return build_split(name, _of_classes(annotations, classes, settings))


def _unused(settings: DataSettings, used: Sequence[Source]) -> list[str]:
    if settings.root is None:
        return []
    return unused_parts(Path(settings.root).expanduser(), splits_under_root(settings), used)


def _refuse_only_crowds(annotations: Annotations) -> None:
    crowd = annotations.objects["crowd"]
    if len(crowd) and crowd.all():
        raise InputError(
            f"{annotations.path}: all {len(crowd):,} boxes are marked iscrowd or ignore, which makes them "
            "regions to be ignored, and leaves no object. Set those fields to 0 for objects"
        )


def _of_classes(
    annotations: Annotations, classes: Sequence[Category] | None, settings: DataSettings
) -> Annotations:
    only = settings.classes
    if settings.merge_duplicates:
        annotations = without_copies(with_cases_merged(annotations, classes or ()))
    annotations = with_lookalikes_noted(annotations)
    if classes is None and only is not None:
        classes = chosen(annotations.classes, only, str(annotations.path))
    return annotations if classes is None else matched(annotations, classes, only)


def _at_most(split: Split, setting: str, settings: DataSettings) -> Split:
    limit, total = getattr(settings, setting), len(split.examples)
    if limit is None or total <= limit:
        return split
    kept = first_by_id(split, limit, f"part {settings.holdout_seed}")
    note = f"Only {limit:,} of the {total:,} images in '{split.name}' are used (data.{setting})"
    return replace(split, examples=list(compress(split.examples, kept)), notes=(*split.notes, note))


def _scenes(name: str, settings: DataSettings, classes: Sequence[Category] | None) -> Split:
    from frcnn.data.scenes import generate

    if name not in ("train", "val"):
        raise InputError(
            f"generated scenes have the splits train and val, not '{name}'; give --data for a dataset"
        )
    split = generate(name)
    if classes is None:
        classes = (
            split.classes
            if settings.classes is None
            else chosen(split.classes, settings.classes, "the generated data")
        )
    if tuple(classes) == split.classes:
        return split
    names = [category.name for category in classes]
    new_label = np.array([names.index(name) if name in names else -1 for _, name in split.classes], np.int32)
    if new_label.max() < 0:
        raise InputError(
            f"the run's classes ({abridged(names)}) are not those of the generated scenes; give --data"
        )
    examples = []
    for example in split.examples:
        labels = new_label[example.labels]
        keep = labels >= 0
        examples.append(
            replace(example, boxes=example.boxes[keep], labels=labels[keep], crowd=example.crowd[keep])
        )
    return replace(split, classes=tuple(classes), examples=examples)

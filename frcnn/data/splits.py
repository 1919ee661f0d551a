"""From the `data` settings to checked splits."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frcnn.data.annotations import Annotations
from frcnn.data.classes import chosen, matched, with_lookalikes_noted
from frcnn.data.examples import build_split, decoded
from frcnn.data.files import abridged
from frcnn.data.formats import Source, explicit_source, find_splits, read_file, read_source
from frcnn.data.identity import fingerprint, shared_images
from frcnn.data.records import Category, Repair, Split
from frcnn.data.split_names import UNSPLIT, match_split
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

__all__ = ["fingerprint", "load_split", "load_stored", "load_training", "read_annotations"]


class _Named(NamedTuple):
    name: str
    source: Source


def load_training(
    settings: DataSettings, *, decode_all: bool = False, measure_depth: bool = True
) -> tuple[Split, Split]:
    """The training and validation splits. A label means the same class in both."""
    if settings.generated:
        train = _at_most(_scenes("train", settings, None), "train_limit", settings)
        return train, _at_most(_scenes("val", settings, train.classes), "val_limit", settings)
    train_source, val_source = _training_source(settings), _validation_source(settings)
    train = _load(train_source, settings, None)
    if val_source is None:
        train, val = _hold_out(train, settings)
    else:
        val = _load(val_source, settings, train.classes)
    parts = _at_most(train, "train_limit", settings), _at_most(val, "val_limit", settings)
    train, val = decoded(parts, settings.bit_depth, measure_depth=measure_depth, decode_all=decode_all)
    if all(example.crowd.all() for example in train.examples):
        raise InputError(f"{train_source.source.annotations}: '{train.name}' has no boxes to train on")
    if shared := [example.name for example, _ in shared_images(train, val)]:
        overlap = Repair(f"images that are also in {train.name}, which flatters the score", shared)
        val = replace(val, notes=(*val.notes, f"{val.name}: {overlap}"), repairs=(*val.repairs, overlap))
    return train, val


def load_split(
    settings: DataSettings, name: str | None, classes: Sequence[Category], *, lenient: bool = False
) -> Split:
    """One split, or the validation split for None, with labels that are positions in a run's `classes`.

    Classes that only this split has follow the run's in its table. With `lenient`, boxes that look as if
    they were in another convention bring a warning and not an error.
    """
    name = settings.val_split if name is None else name
    if settings.generated:
        return _at_most(_scenes(name, settings, classes), f"{name}_limit", settings)
    is_train, is_val = (match_split(name, [own]) for own in (settings.train_split, settings.val_split))
    if (is_train or is_val) and name != UNSPLIT and _validation_source(settings) is None:
        train, val = _hold_out(_load(_training_source(settings), settings, classes, lenient), settings)
        split = val if is_val else train
    else:
        split = _load(_source(name, settings), settings, classes, lenient)
    if is_train or is_val:
        split = _at_most(split, "val_limit" if is_val else "train_limit", settings)
    return decoded([split], settings.bit_depth, measure_depth=False)[
        0
    ]  # the scale is the run's, if it has one


def load_stored(settings: DataSettings, name: str) -> Split:
    """One split as it lies on disk, with its own classes, nothing held out and every image decoded."""
    split = _load(_source(name, settings), settings, None)
    return decoded([split], settings.bit_depth, measure_depth=True, decode_all=True)[0]


def read_annotations(path: Path, only: Sequence[str] | None = None) -> Annotations:
    """One annotation file without its images, filtered by the names of classes."""
    return _of_classes(_trusted(read_file(path), lenient=False), None, only)


def _load(
    named: _Named, settings: DataSettings, classes: Sequence[Category] | None, lenient: bool = False
) -> Split:
    annotations = _trusted(read_source(named.source), lenient, for_training=classes is None)
    return build_split(named.name, _of_classes(annotations, classes, settings.classes))


def _trusted(annotations: Annotations, lenient: bool, for_training: bool = True) -> Annotations:
    if annotations.doubt and not lenient:
        raise InputError(annotations.doubt)
    if annotations.doubt:
        warnings.warn(f"{annotations.doubt} The scores mean little until that is corrected.", stacklevel=1)
    crowd = annotations.objects["crowd"]
    if for_training and len(crowd) and crowd.all():
        raise InputError(
            f"{annotations.path}: all {len(crowd):,} boxes are marked iscrowd or ignore, which makes them "
            "regions to be ignored, and leaves no object. Set those fields to 0 for objects"
        )
    return annotations


def _of_classes(
    annotations: Annotations, classes: Sequence[Category] | None, only: Sequence[str] | None
) -> Annotations:
    annotations = with_lookalikes_noted(annotations)
    if classes is None and only is not None:
        classes = chosen(annotations.classes, only, str(annotations.path))
    return annotations if classes is None else matched(annotations, classes, only)


def _source(name: str, settings: DataSettings) -> _Named:
    if match_split(name, [settings.val_split]) and (named := _validation_source(settings)):
        return named
    if match_split(name, [settings.train_split]):
        return _training_source(settings)
    splits = _splits_under_root(settings)
    if name == UNSPLIT and settings.train_annotations is not None:
        return _training_source(settings)._replace(name=UNSPLIT)
    if name == UNSPLIT and len(splits) == 1:
        return _with_images(_Named(*splits.popitem()), settings.train_images)
    return _named(name, splits, settings)


def _splits_under_root(settings: DataSettings) -> dict[str, Source]:
    if settings.root is None:
        return {}
    return find_splits(Path(settings.root).expanduser(), required=settings.train_annotations is None)


def _explicit(name: str, annotations: str, images: str | None, settings: DataSettings) -> _Named:
    root = None if settings.root is None else Path(settings.root).expanduser()
    return _with_images(_Named(name, explicit_source(Path(annotations).expanduser(), root, name)), images)


def _named(name: str, splits: dict[str, Source], settings: DataSettings) -> _Named:
    match = match_split(name, splits)
    if match is not None:
        return _Named(match, splits[match])
    if not splits:
        raise InputError(
            f"there is no split '{name}': give --data, or data.train_annotations and data.val_annotations"
        )
    raise InputError(f"{settings.root} has no split '{name}'. It has: {abridged(sorted(splits))}.")


def _training_source(settings: DataSettings) -> _Named:
    if settings.train_annotations is not None:
        return _explicit(settings.train_split, settings.train_annotations, settings.train_images, settings)
    splits, name = _splits_under_root(settings), settings.train_split
    if name == DataSettings.train_split and match_split(name, splits) is None:
        candidates = [
            other for other in splits if not match_split("val", [other]) and not match_split("test", [other])
        ]
        if UNSPLIT in splits or len(candidates) == 1:
            name = UNSPLIT if UNSPLIT in splits else candidates[0]
    return _with_images(_named(name, splits, settings), settings.train_images)


def _validation_source(settings: DataSettings) -> _Named | None:
    """None if the validation images are to be held out."""
    if settings.val_annotations is not None:
        return _explicit(settings.val_split, settings.val_annotations, settings.val_images, settings)
    splits = _splits_under_root(settings)
    # Any other name was typed by the user, so its absence is a mistake.
    if settings.val_split == DataSettings.val_split and match_split(settings.val_split, splits) is None:
        if settings.val_images is not None:
            raise InputError(
                "data.val_images is set, but there is no validation split: set data.val_annotations too"
            )
        return None
    return _with_images(_named(settings.val_split, splits, settings), settings.val_images)


def _with_images(named: _Named, folder: str | None) -> _Named:
    return (
        named
        if folder is None
        else _Named(named.name, named.source._replace(images=Path(folder).expanduser()))
    )


def _first_by_hash(split: Split, count: int, salt: str) -> set[int | str]:
    """Images are ranked by a hash of their ids, so the choice depends on no order and no library."""
    ids = [example.id for example in split.examples]
    return set(sorted(ids, key=lambda id_: hashlib.sha256(f"{salt}:{id_!r}".encode()).digest())[:count])


def _at_most(split: Split, setting: str, settings: DataSettings) -> Split:
    limit, total = getattr(settings, setting), len(split.examples)
    if limit is None or total <= limit:
        return split
    kept = _first_by_hash(split, limit, f"part {settings.holdout_seed}")
    note = f"Only {limit:,} of the {total:,} images in '{split.name}' are used (data.{setting})"
    examples = [example for example in split.examples if example.id in kept]
    return replace(split, examples=examples, notes=(*split.notes, note))


def _hold_out(split: Split, settings: DataSettings) -> tuple[Split, Split]:
    total = len(split.examples)
    if total < 2:
        raise InputError(f"the split '{split.name}' has one image, so none can be held out for validation")
    count = min(max(round(settings.holdout * total), 1), total - 1)
    held = _first_by_hash(split, count, str(settings.holdout_seed))
    note = (
        f"No validation split was found, so {count:,} of the {total:,} images in '{split.name}' are held out "
        f"(data.holdout={settings.holdout}, data.holdout_seed={settings.holdout_seed}; "
        "or name one with --val-split)"
    )
    train = [example for example in split.examples if example.id not in held]
    val = [example for example in split.examples if example.id in held]
    return (
        replace(split, name=settings.train_split, examples=train),
        replace(split, name=settings.val_split, examples=val, notes=(note,), repairs=()),
    )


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

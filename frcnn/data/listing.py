"""A dataset's splits as its annotation files list them. No image is decoded here."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frcnn.data.annotations import Annotations, without_copies
from frcnn.data.classes import for_scoring, for_training, with_cases_merged, with_lookalikes_noted
from frcnn.data.examples import build_split
from frcnn.data.file_names import stated_group
from frcnn.data.files import abridged
from frcnn.data.formats import read_file, read_source
from frcnn.data.identity import fingerprint
from frcnn.data.manifest import Origin
from frcnn.data.records import Category, Split
from frcnn.data.sources import Layout, NamedSource
from frcnn.data.stamps import stamp_of
from frcnn.data.unused import in_test_folders, unused_parts
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings


class Listed(NamedTuple):
    """One split."""

    split: Split
    in_test_folder: np.ndarray  # for each example
    folders: frozenset[Path]  # all that it was read from

    def for_training(self) -> Split:
        """The split without the images in a test folder, unless it has no others."""
        if self.in_test_folder.all():
            return self.split
        return self.split.where(~self.in_test_folder, "images in a test folder left out")


class Listing(NamedTuple):
    """What a run is to be trained and scored on. A label means the same class in both."""

    train: Listed
    val: Split | None  # None if it is to be held out
    notes: list[str]  # on the parts of the dataset that are neither
    origin: Origin


def list_dataset(layout: Layout) -> Listing:
    began = time.time_ns()
    train = list_split(layout, layout.training, None)
    val = layout.validation and list_split(layout, layout.validation, train.split.classes)
    parts = [train, val] if val else [train]
    digest = " ".join(fingerprint(part.split, repeat(b"")) for part in parts)
    folders = {folder for part in parts for folder in part.folders}
    notes = []
    if layout.root:
        used = [named.source for named in (layout.training, layout.validation) if named]
        notes = unused_parts(layout.root, layout.splits, used)
    only_split = train.split.name if val is None and len(layout.splits) == 1 else None
    origin = Origin(layout.settings, digest, stamp_of(folders, layout.root, began), only_split)
    return Listing(train, val.split if val else None, notes, origin)


def list_split(layout: Layout, named: NamedSource, classes: Sequence[Category] | None) -> Listed:
    """Read a split, with labels that are positions in a run's `classes`, or without them in the split's own
    table.
    """
    annotations = read_source(named.source, lambda: layout.others(named.source))
    split = build_split(named.name, _of_classes(annotations, classes, layout.settings))
    split = _with_groups_checked(split, layout.settings.group_by)
    return Listed(split, in_test_folders(annotations, named), annotations.folders)


def read_annotations(path: Path, settings: DataSettings | None = None) -> Annotations:
    """One annotation file without its images."""
    return _of_classes(read_file(path), None, settings or DataSettings())


def _of_classes(
    annotations: Annotations, classes: Sequence[Category] | None, settings: DataSettings
) -> Annotations:
    crowd = annotations.objects["crowd"]
    if classes is None and len(crowd) and crowd.all():
        raise InputError(
            f"{annotations.path}: all {len(crowd):,} boxes are marked iscrowd or ignore, which makes them "
            "regions to be ignored, and leaves no object. Set those fields to 0 for objects"
        )
    if settings.merge_duplicates:
        annotations = without_copies(with_cases_merged(annotations, classes or ()))
    annotations = with_lookalikes_noted(annotations)
    if classes is None:
        return for_training(annotations, settings.classes)
    return for_scoring(annotations, classes, settings.classes)


def _with_groups_checked(split: Split, group_by: str | None) -> Split:
    """The split, with a note on any names in which `data.group_by` finds no group."""
    if group_by is None:
        return split
    names = [example.name for example in split.examples if stated_group(example.name, group_by) is None]
    if not names:
        return split
    note = f"{split.name}: data.group_by finds no group in {len(names):,} of {len(split.examples):,} names"
    return replace(split, notes=(*split.notes, f"{note} ({abridged(names, 3)})"))

"""Keeping what is scored apart from what is trained on: the hold-out, and splits that overlap."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from frcnn.data.files import abridged
from frcnn.data.pictures import (
    NO_PICTURES,
    Pictures,
    groups_of,
    has_version_in,
    identified,
    in_order_of_name,
    needs_looks,
    pictures_of,
    with_looks,
)
from frcnn.data.records import Example, Repair, Split
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

Mask = NDArray[np.bool_]  # over a split's examples


def comparable(split: Split, settings: DataSettings) -> Split:
    """The split, with all that its images are compared by."""
    by_look = settings.split_by != "file" and needs_looks(split.examples)
    return replace(split, examples=(with_looks if by_look else identified)(split.examples))


def pictures(split: Split, settings: DataSettings) -> Pictures:
    """Of a split that is `comparable`."""
    return pictures_of(split.examples, bytes_only=settings.split_by == "file")


def compared(split: Split, others: Pictures, settings: DataSettings) -> tuple[Split, Mask]:
    """The split with its identities, and which of its images have a version among `others`."""
    by_look = settings.split_by != "file" and others["look"].any()
    split = replace(split, examples=(with_looks if by_look else identified)(split.examples))
    return split, has_version_in(pictures(split, settings), others)


def without_seen(split: Split, trained: Pictures, settings: DataSettings) -> Split:
    """The part of a split that may be scored."""
    split, seen = compared(split, trained, settings)
    if len(seen) and seen.all():
        raise _nothing_to_score(split)
    return without(split, seen, "images left out of the score, because a version of each is trained on")


def _nothing_to_score(split: Split) -> InputError:
    return InputError(
        f"Every image of '{split.name}' is also trained on, itself or as a copy or a near-identical frame, "
        "so there is nothing to score. Give other images. If they only look alike, set data.split_by=file"
    )


def separated(train: Split, val: Split, settings: DataSettings) -> tuple[Split, Split]:
    """Training gives way, so that the score stays comparable, unless it would lose a class or most images."""
    train = comparable(train, settings)
    val, seen = compared(val, pictures(train, settings), settings)
    if settings.split_by == "id" or not seen.any():
        return train, val
    shared = has_version_in(pictures(train, settings), pictures(val, settings))
    if shared.mean() <= 0.5:
        lost = np.setdiff1d(_classes(train.examples), _classes(list(compress(train.examples, ~shared))))
        for row in np.flatnonzero(shared).tolist():
            shared[row] = not np.isin(_classes([train.examples[row]]), lost).any()
        train = without(train, shared, f"images left out, because a version of each is in {val.name}")
    return train, without_seen(val, pictures(train, settings), settings)


def without(split: Split, unwanted: Mask, why: str) -> Split:
    if not unwanted.any():
        return split
    repair = Repair(why, [example.name for example in compress(split.examples, unwanted)])
    return replace(
        split,
        examples=list(compress(split.examples, ~unwanted)),
        notes=(*split.notes, f"{split.name}: {repair}"),
        repairs=(*split.repairs, repair),
    )


def first_by_id(split: Split, count: int, salt: str) -> Mask:
    """Images are ranked by a hash of their ids, so the choice depends on no order and no library."""
    ranks = [hashlib.sha256(f"{salt}:{example.id!r}".encode()).digest() for example in split.examples]
    chosen = np.zeros(len(ranks), bool)
    chosen[sorted(range(len(ranks)), key=ranks.__getitem__)[:count]] = True
    return chosen


def hold_out(split: Split, settings: DataSettings, seen: Pictures = NO_PICTURES) -> tuple[Split, Split]:
    """Training and validation parts, the second with nothing `seen`. A video's are yet to be `separated`."""
    total = len(split.examples)
    if total < 2:
        raise InputError(f"the split '{split.name}' has one image, so none can be held out for validation")
    count = min(max(round(settings.holdout * total), 1), total - 1)
    if settings.split_by == "id":
        held = first_by_id(split, count, str(settings.holdout_seed))
    else:
        split, is_seen = compared(comparable(split, settings), seen, settings)
        if is_seen.all():
            raise _nothing_to_score(split)
        held = _whole_pictures(split, count, is_seen, settings)
    note = (
        f"No validation split was found, so {held.sum():,} of the {total:,} images in '{split.name}' "
        f"are held out (data.holdout={settings.holdout}, data.holdout_seed={settings.holdout_seed}; "
        "or name one with --val-split)"
    )
    train, val = (list(compress(split.examples, side)) for side in (~held, held))
    return (
        replace(split, name=settings.train_split, examples=train),
        replace(split, name=settings.val_split, examples=val, notes=(note,), repairs=()),
    )


def _whole_pictures(split: Split, count: int, is_seen: Mask, settings: DataSettings) -> Mask:
    """About `count` images. Pictures are ranked by a hash of their bytes, which no new export changes."""
    found = pictures(split, settings)
    group_of = groups_of(found)
    groups = np.split(np.argsort(group_of, kind="stable"), np.cumsum(np.bincount(group_of))[:-1])
    contents = found["content"].tolist()

    def rank(rows: NDArray[np.intp]) -> bytes:
        first = min(contents[row] for row in rows)
        return hashlib.sha256(f"{settings.holdout_seed}:{first}".encode()).digest()

    def objects_in(rows: Sequence[int] | NDArray[np.intp]) -> NDArray[np.intp]:
        return np.bincount(_classes([split.examples[row] for row in rows]), minlength=len(split.classes))

    held = np.zeros(len(contents), bool)
    left = objects_in(range(len(held)))  # of each class, to train on
    taken = 0

    def take(rows: NDArray[np.intp]) -> None:
        nonlocal left, taken
        objects = objects_in(rows)
        too_many = taken + len(rows) > min(2 * count, len(held) - 1)
        empties_a_class = ((objects == left) & (left > 0)).any()
        if taken < count and not (too_many or empties_a_class or is_seen[rows].any()):
            held[rows] = True
            left = left - objects
            taken += len(rows)

    for rows in sorted(groups, key=rank):
        if taken < count:
            take(rows)
    largest = max(groups, key=len)
    if 2 * taken < count and len(largest) > count:  # one long video, whose end then serves
        for place in reversed(in_order_of_name([split.examples[row] for row in largest])[1:]):
            take(largest[place : place + 1])
    if not taken:
        rare = [split.classes[label].name for label in np.flatnonzero(left)]
        raise InputError(
            f"No image of '{split.name}' can be held out without leaving a class nothing to train on "
            f"({abridged(rare)}). Label more images, or give a validation split"
        )
    return held


def _classes(examples: Sequence[Example]) -> NDArray[np.int32]:
    """Of each object."""
    return np.concatenate([np.zeros(0, np.int32), *(example.labels[~example.crowd] for example in examples)])

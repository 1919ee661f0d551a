"""Choosing the validation images of a dataset that has none.

The choice is ours, so caution costs nothing: a mere suspicion keeps images on one side.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from frcnn.data.file_names import frame_of, upload_of
from frcnn.data.files import abridged
from frcnn.data.identity import is_trained_on
from frcnn.data.near_copies import near_copy_pairs
from frcnn.data.records import Example, Split, Trained
from frcnn.data.separation import (
    certain_pairs,
    connected,
    has_near_copy,
    nothing_to_score,
    object_labels,
    pairs_sharing,
    with_groups,
)
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

Rows = NDArray[np.intp]  # positions in a split


def hold_out(whole: Split, settings: DataSettings, trained: Trained) -> tuple[Split, Split]:
    """The training part and the validation part. The second has no image that is `trained` on already."""
    examples = whole.examples
    if len(examples) < 2:
        raise InputError(f"the split '{whole.name}' has one image, so none can be held out for validation")
    certain = certain_pairs(examples, settings)
    near, same_upload = [], []
    if settings.split_by == "picture":
        near, same_upload = near_copy_pairs(examples), pairs_sharing(upload_of(e.name) for e in examples)
    inseparable, suspects = (
        connected(len(examples), each) for each in (certain, certain + near + same_upload)
    )
    held = _choose(whole, _members(inseparable), _members(suspects), settings, trained)
    return divided(with_groups(whole, connected(len(examples), certain + near)), ~held, held, settings)


def held_out_count(total: int, settings: DataSettings) -> int:
    return min(max(round(settings.holdout * total), 1), total - 1)


def divided(
    whole: Split, is_train: NDArray[np.bool_], is_val: NDArray[np.bool_], settings: DataSettings
) -> tuple[Split, Split]:
    """The two parts under their own names, the second with a note on how it came about."""
    note = (
        f"No validation split was found, so {is_val.sum():,} of the {len(is_val):,} images in '{whole.name}' "
        f"are held out (data.holdout={settings.holdout}, data.holdout_seed={settings.holdout_seed}; "
        "or name one with --val-split)"
    )
    return (
        replace(whole.where(is_train), name=settings.train_split),
        replace(whole.where(is_val), name=settings.val_split, notes=(note,), repairs=()),
    )


def _choose(
    whole: Split, inseparable: list[Rows], suspects: list[Rows], settings: DataSettings, trained: Trained
) -> NDArray[np.bool_]:
    """Whole groups of suspects. If those give too few, as with one long video, the end of the largest."""
    examples, total = whole.examples, len(whole.examples)
    count = held_out_count(total, settings)
    is_trained = is_trained_on(examples, trained)
    if is_trained.all():
        raise nothing_to_score(whole)
    held, taken = np.zeros(total, bool), 0
    left = np.bincount(object_labels(examples), minlength=len(whole.classes))  # of each class, to train on

    def take(groups: Sequence[Rows], most: int) -> None:
        nonlocal left, taken
        for rows in groups:
            if taken >= count:
                return
            objects = np.bincount(object_labels([examples[row] for row in rows]), minlength=len(left))
            empties_a_class = ((objects == left) & (left > 0)).any()
            if not (taken + len(rows) > most or empties_a_class or (held[rows] | is_trained[rows]).any()):
                held[rows], left, taken = True, left - objects, taken + len(rows)

    ranks = _ranks(examples, round(math.sqrt(count)), settings)
    is_near = has_near_copy(examples, trained, settings)
    most = min(2 * count, total - 1)
    take(sorted(suspects, key=lambda rows: (is_near[rows].any(), min(ranks[row] for row in rows))), most)
    if 2 * taken < count:
        size = {row: len(rows) for rows in suspects for row in rows.tolist()}
        from_the_end = sorted(
            inseparable, key=lambda rows: (size[rows[0]], _position(examples[rows[0]])), reverse=True
        )
        take(from_the_end, most)
    if not taken:  # each stated group is larger than the hold-out should be
        take(sorted(inseparable, key=len), total - 1)
    if not taken:
        raise _cannot_hold_out(whole, len(inseparable), left, settings)
    return held


def _members(groups: NDArray[np.int32]) -> list[Rows]:
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def _position(example: Example) -> tuple[str, str, int, str]:
    """An order in which a clip's frames follow one another, with frame9 before frame10."""
    pattern, number = frame_of(example.name) or (example.name, 0)
    return str(Path(str(example.source)).parent), pattern, number, example.name


def _ranks(examples: Sequence[Example], block_length: int, settings: DataSettings) -> list[tuple[bytes, int]]:
    """A random order that goes by the files' bytes, and keeps numbered files in blocks.

    With blocks of the root of the hold-out's size, few held-out frames lie beside a trained one, and there
    are still enough blocks to span a dataset whose files are numbered class by class.
    """
    positions = list(map(_position, examples))
    sequences = defaultdict(list)
    for row in sorted(range(len(examples)), key=positions.__getitem__):
        sequences[positions[row][:2] if settings.split_by == "picture" else row].append(row)
    ranks = [(b"", 0)] * len(examples)
    for rows in sequences.values():
        for start in range(0, len(rows), block_length):
            block = rows[start : start + block_length]
            least = min(examples[row].digest or b"" for row in block)
            rank = hashlib.sha256(b"%d:" % settings.holdout_seed + least).digest()
            for place, row in enumerate(block):
                ranks[row] = rank, place
    return ranks


def _cannot_hold_out(
    whole: Split, groups: int, objects: NDArray[np.intp], settings: DataSettings
) -> InputError:
    if groups == 1 and settings.group_by:
        return InputError(
            f"data.group_by puts every image of '{whole.name}' in one group, so none can be held out. "
            "Correct it, or give a validation split"
        )
    rare = [whole.classes[label].name for label in np.flatnonzero(objects)]
    return InputError(
        f"No image of '{whole.name}' can be held out without leaving a class nothing to train on "
        f"({abridged(rare)}). Label more images, or give a validation split"
    )

"""COCO's matching, kept for each detection, so that it can be scored again on other draws of the images.

hotcoco gives that only as a Python object for each image and class, which takes far longer than to match.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.data.annotations import Annotations, corners
from frcnn.data.records import Objects
from frcnn.evaluation.matching import image_ranks
from frcnn.evaluation.records import Results

THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREAS = ((0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10))  # all, small, medium and large

Rows = NDArray[np.intp]


class Matches(NamedTuple):
    """One class's detections, best first. One that is neither right nor wrong is ignored."""

    objects: NDArray[np.int64]  # (images,) how many there are to find
    image: NDArray[np.int64]  # (detections,)
    right: NDArray[np.bool_]  # (IoU thresholds, detections)
    wrong: NDArray[np.bool_]


def matches_by_class(truth: Annotations, results: Results, size: int, limit: int) -> dict[int, Matches]:
    """The matches of each class that has objects.

    `size` is a row of AREAS, and `limit` is for a class in an image.
    """
    ranks, objects = image_ranks(truth), truth.objects
    # Best first within each class. Ties go by the images' ids, and then by the file's order.
    found = results[np.lexsort((ranks[results["image"]], -results["score"], results["label"]))]
    cell = found["label"].astype(np.int64) * len(ranks) + found["image"]
    is_counted = _places(cell) < limit
    found, cell = found[is_counted], cell[is_counted]

    least, most = AREAS[size]
    ignored = objects["crowd"] | (objects["area"] < least) | (objects["area"] > most)
    right, on_ignored = _matched(found, cell, objects, len(ranks), ignored)
    area = found["bbox"][:, 2] * found["bbox"][:, 3]
    wrong = ~right & ~on_ignored & (area >= least) & (area <= most)

    by_class = {}
    for label in np.unique(objects["label"]).tolist():
        rows = slice(*np.searchsorted(found["label"], [label, label + 1]))
        counts = np.bincount(objects["image"][(objects["label"] == label) & ~ignored], minlength=len(ranks))
        by_class[label] = Matches(
            counts, found["image"][rows].astype(np.int64), right[:, rows], wrong[:, rows]
        )
    return by_class


def _matched(
    found: Results, cell: NDArray[np.int64], objects: Objects, images: int, ignored: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """(thresholds, detections): whether each finds an object that counts, and whether one that is ignored."""
    detection, target, overlap = _close_pairs(found, cell, objects, images)
    # A detection prefers an object that counts, then the higher IoU, and then the later in the file.
    order = np.lexsort((-target, -overlap, ignored[target], detection))
    detection, target, overlap = detection[order], target[order], overlap[order]
    candidates, of_pair = np.unique(detection, return_inverse=True)
    turn, choice = _places(cell[candidates])[of_pair], _places(detection)

    taken = np.zeros((len(objects), len(THRESHOLDS)), bool)
    right, on_ignored = (np.zeros((len(found), len(THRESHOLDS)), bool) for _ in range(2))
    # In one round no two pairs share a detection or an object, so all can be settled at once.
    rounds = turn * (choice.max(initial=0) + 1) + choice
    order = np.argsort(rounds, kind="stable")
    for pairs in np.split(order, np.flatnonzero(np.diff(rounds[order])) + 1):
        rows, targets = detection[pairs], target[pairs]
        is_match = (overlap[pairs, None] >= THRESHOLDS) & ~(taken[targets] | right[rows] | on_ignored[rows])
        taken[targets] |= is_match & ~objects["crowd"][targets, None]
        right[rows] |= is_match & ~ignored[targets, None]
        on_ignored[rows] |= is_match & ignored[targets, None]
    return np.ascontiguousarray(right.T), np.ascontiguousarray(on_ignored.T)


def _close_pairs(
    found: Results, cell: NDArray[np.int64], objects: Objects, images: int
) -> tuple[Rows, Rows, NDArray[np.float64]]:
    """The detections and objects of one image and class that overlap enough to match, with their IoU."""
    own_cell = objects["label"].astype(np.int64) * images + objects["image"]
    by_cell = np.argsort(own_cell, kind="stable")
    first = np.searchsorted(own_cell[by_cell], cell, "left")
    last = np.searchsorted(own_cell[by_cell], cell, "right")
    boxes, truths = corners(found["bbox"]), corners(objects["bbox"])
    areas, true_areas = (rows["bbox"][:, 2] * rows["bbox"][:, 3] for rows in (found, objects))
    pairs = [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
    rows = np.flatnonzero(first < last)
    # Each with the next object of its cell, so that memory does not grow with a crowded scene.
    while len(rows):
        targets = by_cell[first[rows]]
        a, b = boxes[rows], truths[targets]
        sides = np.maximum(np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]), 0)
        shared = sides[:, 0] * sides[:, 1]
        union = np.where(objects["crowd"][targets], areas[rows], areas[rows] + true_areas[targets] - shared)
        overlap = shared / np.where(shared > 0, union, 1)
        is_close = overlap >= THRESHOLDS[0]
        pairs.append((rows[is_close], targets[is_close], overlap[is_close]))
        first[rows] += 1
        rows = rows[first[rows] < last[rows]]
    detection, target, overlap = map(np.concatenate, zip(*pairs, strict=True))
    return detection, target, overlap


def _places(groups: NDArray[np.int64]) -> Rows:
    """The number of entries of its own group that come before each entry."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    places = np.empty(len(groups), np.intp)
    places[order] = np.arange(len(groups)) - np.repeat(starts, np.diff(starts, append=len(groups)))
    return places

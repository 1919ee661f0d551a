"""Recall and the directions of pushes, worked by hand."""

import numpy as np
import pytest

from frcnn.data.records import Category, Example, Split
from frcnn.detections import Proposed
from frcnn.diagnostics.headroom import halfway
from frcnn.diagnostics.pushes import Pushed, directions
from frcnn.evaluation.proposal_quality import measure, summarize, uncovered

OBJECTS = np.float32([[0, 0, 10, 10], [100, 100, 200, 200], [0, 100, 50, 150], [300, 300, 400, 400]])
EXAMPLE = Example(7, "a.jpg", None, (400, 400), OBJECTS, np.int32([0, 1, 1, 0]), np.array([0, 0, 0, 1], bool))
SPLIT = Split("val", (Category(1, "cat"), Category(2, "dog")), [EXAMPLE])
# IoU 0.64 with the large dog, 1 with the cat, 0.36 with the medium dog, and then 1 with it.
PROPOSALS = np.float32([[100, 100, 180, 180], [0, 0, 10, 10], [0, 100, 30, 130], [0, 100, 50, 150]])


def test_recall_by_number_iou_size_and_class():
    quality = measure(SPLIT, [PROPOSALS[:3]], [PROPOSALS])
    found = summarize(quality, SPLIT)
    assert (found["objects"], found["recall"], found["recall75"]) == (
        3,
        pytest.approx(2 / 3),
        pytest.approx(1 / 3),
    )
    assert [found["by_number"][n]["recall"] for n in ("1", "2", "5")] == pytest.approx([1 / 3, 2 / 3, 1])
    assert [found["by_iou"][least] for least in ("0.60", "0.65")] == pytest.approx([2 / 3, 1 / 3])
    assert {size: row["AR"] for size, row in found["by_size"].items()} == {
        "small": 1,
        "medium": 0,
        "large": 0.3,
    }
    assert {name: row["recall"] for name, row in found["by_class"].items()} == {"cat": 1, "dog": 0.5}
    assert (found["near_iou"], found["near_width"]) == pytest.approx((0.64, 0.8))
    assert uncovered(quality, SPLIT) == [
        {
            "image_id": 7,
            "file_name": "a.jpg",
            "category_name": "dog",
            "bbox": [0, 100, 50, 50],
            "best_iou": 0.36,
        }
    ]


def test_no_proposals_cover_nothing():
    found = summarize(measure(SPLIT, [PROPOSALS[:0]], [PROPOSALS[:0]]), SPLIT)
    assert (found["recall"], found["near_height"]) == (0, None)


def test_only_foreground_proposals_move_halfway():
    moved = halfway(Proposed(PROPOSALS[:3], np.ones(3)), EXAMPLE, 0.5).boxes
    assert moved.tolist() == [[100, 100, 190, 190], [0, 0, 10, 10], [0, 100, 30, 130]]


def test_cosines_by_band():
    boxes, truth = np.float32([[0, 0, 10, 10]] * 3), np.float32([[0, 0, 15, 10]] * 3)
    push = np.float32([[0, 0, 3, 0], [1, 1, -1, -1], [0, 0, 0, 0]])
    (row,) = directions(
        [Pushed(boxes, truth, np.float32([0.67] * 3), np.zeros(3), {("mine", "targets"): push})]
    )
    assert row == {
        "loss": "mine",
        "path": "targets",
        "iou": [0.5, 0.7],
        "proposals": 2,
        "towards": (1 - 0.5) / 2,
        "towards_weighted": pytest.approx((3 * 1 - 2 * 0.5) / 5),
        "shrink": (-0.5 + 1) / 2,
        "shrink_wanted": -0.5,
        "strength": 2.5,
    }

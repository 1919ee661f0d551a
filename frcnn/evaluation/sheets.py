"""Sheets of a split's images with their detections."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from frcnn.data.annotations import Annotations
from frcnn.data.images import pixels
from frcnn.data.records import Image, Split
from frcnn.display.drawing import draw_boxes, save_sheet
from frcnn.evaluation.mistakes import Mistakes, worst_images
from frcnn.evaluation.records import Results, columns, to_corners

CONFIDENT = 0.5  # the score from which a detection is drawn, where there is no truth to choose one by
SHEET_IMAGES = 12
_MISSED, _WRONG, _RIGHT = 0, 2, 3  # the labels that are drawn yellow, pink and green

Item = TypeVar("Item")


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """Pick at most `count` items, at even intervals, so that none is picked for how it looks."""
    return [
        items[index]
        for index in np.unique(np.linspace(0, len(items) - 1, min(count, len(items))).astype(int))
    ]


def save_detection_sheet(split: Split, results: Results, threshold: float | None, path: Path) -> None:
    threshold = CONFIDENT if threshold is None else threshold
    confident = results[results["score"] >= threshold]

    def drawn(image: int) -> Image:
        rows = confident[confident["image"] == image]
        return draw_boxes(
            pixels(split.examples[image]), to_corners(rows["bbox"]), _captions(split, rows), rows["label"]
        )

    images = spread(range(len(split.examples)), SHEET_IMAGES)
    save_sheet([drawn(image) for image in images], _titles(split, images, threshold), path)


def save_worst_sheet(
    split: Split, truth: Annotations, results: Results, mistakes: Mistakes, path: Path
) -> None:
    """The images with the most mistakes. Nothing is saved if there are none."""

    def drawn(image: int) -> Image:
        missed = truth.objects[mistakes.missed & (truth.objects["image"] == image)]
        wrong, right = (
            results[mask & (results["image"] == image)] for mask in (mistakes.wrong, mistakes.right)
        )
        captions = [f"missed {truth.classes[label].name}" for label in missed["label"]]
        captions += [f"wrong {caption}" for caption in _captions(split, wrong)]
        captions += [f"right {caption}" for caption in _captions(split, right)]
        boxes = np.concatenate([to_corners(rows["bbox"]) for rows in (missed, wrong, right)])
        colours = np.repeat([_MISSED, _WRONG, _RIGHT], [len(missed), len(wrong), len(right)])
        return draw_boxes(pixels(split.examples[image]), boxes, captions, colours)

    if worst := worst_images(truth, results, mistakes):
        save_sheet([drawn(image) for image in worst], _titles(split, worst, mistakes.threshold), path)


def _titles(split: Split, images: Iterable[int], threshold: float | None) -> list[str]:
    scores = "" if threshold is None else f"Scores from {threshold:.2f} in "
    return [scores + split.examples[image].name for image in images]


def _captions(split: Split, rows: Results) -> list[str]:
    return [f"{split.classes[label].name} {score:.2f}" for label, score in columns(rows, "label", "score")]

"""Generated scenes, so that the demo and the tests need no download.

The class is the shape. Colour, texture, size, stretch and angle are random, and objects overlap.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from frcnn.data.annotations import Annotations
from frcnn.data.classes import for_scoring, for_training
from frcnn.data.records import OBJECT, Category, Example, Image, Split
from frcnn.errors import InputError
from frcnn.randomness import stream

SHAPES = ("ellipse", "rectangle", "triangle", "star")
COUNTS = {"train": 2000, "val": 100}
SIDE = 128
MIN_VISIBLE_SHARE = 0.6


def scenes_of(name: str, classes: Sequence[Category] | None, only: Sequence[str] | None) -> Split:
    """A split whose labels are positions in a run's `classes`, with the objects that `data.classes` names."""
    split = generate(name)
    if only is None and classes in (None, split.classes):
        return split
    # One object of each shape shows what becomes of that shape's label.
    samples = np.zeros(len(SHAPES), OBJECT)
    samples["label"] = samples["record"] = range(len(SHAPES))
    table = Annotations(Path("the generated scenes"), (), split.classes, samples, own_ids=False)
    table = for_training(table, only) if classes is None else for_scoring(table, classes, only)
    new_label = np.full(len(SHAPES), -1, np.int32)
    new_label[table.objects["record"]] = table.objects["label"]
    examples = []
    for scene in split.examples:
        labels = new_label[scene.labels]
        keep = labels >= 0
        examples.append(replace(scene, boxes=scene.boxes[keep], labels=labels[keep], crowd=scene.crowd[keep]))
    return Split(name, table.classes, examples, scored_labels=table.scored_labels)


@cache
def generate(name: str) -> Split:
    """The split "train" or "val". They share no scene, and are the same in every run."""
    if name not in COUNTS:
        raise InputError(
            f"generated scenes have the splits train and val, not '{name}'; give --data for a dataset"
        )
    classes = tuple(Category(number, shape) for number, shape in enumerate(SHAPES, 1))
    return Split(name, classes, [_scene(name, number) for number in range(1, COUNTS[name] + 1)])


def _scene(split: str, number: int) -> Example:
    random = stream(0, f"{split} scene", number)
    image = _smooth_colours(random)
    owner = np.zeros((SIDE, SIDE), np.uint8)  # which object shows at each pixel, counting from 1
    boxes: list[list[int]] = []
    labels: list[int] = []
    areas: list[int] = []
    for label in random.integers(len(SHAPES), size=random.integers(2, 7)):
        outline = _outline(SHAPES[label], random)
        covered = cv2.fillPoly(owner.copy(), [outline], (len(boxes) + 1,))
        showing = cv2.calcHist([covered], [0], None, [len(boxes) + 1], [1, len(boxes) + 2]).ravel()
        if (showing[:-1] < MIN_VISIBLE_SHARE * np.array(areas, float)).any():
            continue
        owner = np.asarray(covered, np.uint8)
        x, y, width, height = cv2.boundingRect(outline)
        window = np.s_[y : y + height, x : x + width]
        inside = (owner[window] == len(boxes) + 1)[..., None]
        np.copyto(image[window], _texture(height, width, random), where=inside)
        boxes.append([x, y, x + width, y + height])
        labels.append(label)
        areas.append(showing[-1])
    return Example(
        id=number,
        name=f"{split} scene {number}",
        source=image,
        size=(SIDE, SIDE),
        boxes=np.array(boxes, np.float32),
        labels=np.array(labels, np.int32),
        crowd=np.zeros(len(boxes), bool),
    )


def _smooth_colours(random: np.random.Generator) -> Image:
    coarse, fine = random.integers(10, 90, (4, 4, 3), np.uint8), random.integers(0, 35, (32, 32, 3), np.uint8)
    return np.asarray(cv2.resize(coarse, (SIDE, SIDE)) + cv2.resize(fine, (SIDE, SIDE)), np.uint8)


def _outline(shape: str, random: np.random.Generator) -> NDArray[np.int32]:
    """A polygon that lies inside the scene."""
    corners = {"ellipse": 32, "rectangle": 4, "triangle": 3, "star": 10}[shape]
    turn = np.exp(2j * np.pi * (np.arange(corners) + 0.5) / corners)
    if shape == "star":
        turn[::2] *= 0.45
    stretched = turn.real + 1j * turn.imag * random.uniform(0.65, 1)
    points = stretched * np.exp(2j * np.pi * random.random()) * np.exp(random.uniform(np.log(11), np.log(40)))
    xy = np.stack([points.real, points.imag], axis=1)
    return np.rint(xy + random.uniform(-xy.min(axis=0), SIDE - 1 - xy.max(axis=0))).astype(np.int32)


def _texture(height: int, width: int, random: np.random.Generator) -> Image:
    """Stripes or spots in one bright colour."""
    y, x = np.indices((height, width), np.float32)
    a, b = random.uniform(-1.2, 1.2, 2).astype(np.float32)
    wave = np.sin(a * x + b * y) if random.random() < 0.5 else np.sin(a * x) * np.sin(b * y)
    colour = random.permutation([random.uniform(190, 255), random.uniform(40, 255), random.uniform(20, 140)])
    return (colour * (0.85 + 0.15 * wave[..., None])).astype(np.uint8)

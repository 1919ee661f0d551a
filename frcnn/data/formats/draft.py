"""What a reader is given and what it returns, and the parts of reading that several formats share."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.data.annotations import (
    SLACK,
    TURNED,
    WRONG_ORDER,
    Annotations,
    ImageRecord,
    looks_fractional,
    repairs_from,
    without_empty_boxes,
)
from frcnn.data.files import FileFinder, walk
from frcnn.data.images import SUFFIXES
from frcnn.data.records import OBJECT, Category
from frcnn.errors import InputError

Found = dict[str, list[str]]  # the records that needed each kind of repair
Point = Sequence[float]

ANY_CLASS = ""  # the name of a region in which nothing was labelled


class Source(NamedTuple):
    """The place of one split, and how it is read."""

    read: Callable[["Source"], "Draft"]
    annotations: Path  # a file, or a folder with a file for each image
    images: Path  # a folder, searched with its subfolders
    part: str | None = None  # which of the splits that the annotations hold, in the reader's own terms
    only: Path | None = None  # a list of the images to keep
    without: tuple[Path, ...] = ()  # lists of images to leave out


class Draft(NamedTuple):
    """Annotations whose `bbox` holds the four numbers of the file, in the format's own convention."""

    annotations: Annotations
    to_pixels: Callable[[Annotations], Annotations]  # called once the images' sizes are known, if ever
    files: Sequence[Path] | None = None  # each image's file, where the reader has found it
    spare_files: Mapping[str, Path] = {}  # by id, what holds an image whose own file is missing
    named_after_images: bool = False  # each image has an annotation file, whose name is the image's id
    unlabelled: str | None = None  # what to call the images in the folder that the annotations do not mention


class Shape(NamedTuple):
    """An object in a format that knows classes by name."""

    name: str  # or ANY_CLASS
    numbers: Sequence[float]  # four
    record: int  # its position or line in the file
    difficult: bool = False
    crowd: bool = False


def from_shapes(
    path: Path,
    images: Sequence[ImageRecord],
    shapes: Sequence[Sequence[Shape]],
    found: Mapping[str, Sequence[str]],
    describe: Callable[[ImageRecord, int], str],
    classes: Sequence[Category] | None = None,
) -> Annotations:
    """Annotations from each image's shapes. Without a table of `classes`, the names are numbered in order."""
    names = sorted({shape.name for on_image in shapes for shape in on_image} - {ANY_CLASS})
    table = tuple(Category(*row) for row in enumerate(names, 1)) if classes is None else tuple(classes)
    labels = {category.name: label for label, category in enumerate(table)}
    rows = [
        (image, label, shape.numbers, 0, shape.crowd, shape.difficult, shape.record)
        for image, on_image in enumerate(shapes)
        for shape in on_image
        for label in (range(len(table)) if shape.name == ANY_CLASS else [labels[shape.name]])
    ]
    objects, repairs = np.array(rows, OBJECT), repairs_from(found)
    return Annotations(path, images, table, objects, repairs, own_ids=classes is not None, place=describe)


def enclosing(points: Sequence[Point]) -> list[float]:
    """The least box around some points, as (x1, y1, x2, y2)."""
    return [*np.min(points, axis=0), *np.max(points, axis=0)]


def around_turned(box: Sequence[float], degrees: float, *, ellipse: bool = False) -> list[float]:
    """The upright box around (x1, y1, x2, y2), or the ellipse in it, once that is turned about its centre."""
    if not degrees:
        return list(box)
    x1, y1, x2, y2 = box
    x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1) / 2, abs(y2 - y1) / 2
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across = math.hypot(a * cos, b * sin) if ellipse else a * cos + b * sin
    down = math.hypot(a * sin, b * cos) if ellipse else a * sin + b * cos
    return [x - across, y - down, x + across, y + down]


def joined(shapes: Sequence[Shape], groups: Sequence[object], is_box: Sequence[bool]) -> list[Shape]:
    """One shape for those of a name and a group: the visible pieces of an object. None is no group.

    A box is around a whole object, so the boxes of a group that has several stay apart.
    """
    keys = [(shape.name, group) for shape, group in zip(shapes, groups, strict=True)]
    boxes = Counter(key for key, box in zip(keys, is_box, strict=True) if box)
    whole: dict[object, Shape] = {}
    for shape, (name, group), box in zip(shapes, keys, is_box, strict=True):
        key = shape.record if group is None or (box and boxes[name, group] > 1) else (name, group)
        if key in whole:
            corners = np.reshape([whole[key].numbers, shape.numbers], (4, 2)).tolist()
            shape = whole[key]._replace(numbers=enclosing(corners))
        whole[key] = shape
    return list(whole.values())


def files_for_images(source: Source, suffix: str, recognises: Callable[[Path], bool]) -> list[Path]:
    """The annotation files in a folder. One that is damaged is still told by the image of its name."""
    if not source.annotations.is_dir():
        return [source.annotations]
    finder = FileFinder(source.images, SUFFIXES)
    return [
        file
        for file in walk(source.annotations, {suffix})
        if recognises(file) or (finder.has_stem(file.stem) and not (file.parent / "truth.json").exists())
    ]


def id_of(file: Path, source: Source) -> str:
    """The id of the image that has an annotation file to itself."""
    folder = source.annotations if source.annotations.is_dir() else source.annotations.parent
    return file.relative_to(folder).with_suffix("").as_posix()


def from_corners(annotations: Annotations) -> Annotations:
    """A `to_pixels` for (xmin, ymin, xmax, ymax) in pixels."""
    annotations = ordered_corners(annotations)
    corners = annotations.objects["bbox"]
    return with_boxes(annotations, corners[:, :2], corners[:, 2:] - corners[:, :2])


def ordered_corners(annotations: Annotations) -> Annotations:
    """Put the lesser corner first, having made sure that these are corners, and in pixels."""
    objects = annotations.objects.copy()
    first, second = objects["bbox"][:, :2].copy(), objects["bbox"][:, 2:].copy()
    if looks_fractional(objects["bbox"]):
        raise InputError(
            f"{annotations.path}: the boxes look like fractions from 0 to 1, not pixels. "
            + annotations.example(0)
        )
    inverted = (second < first).any(axis=1)
    limits = annotations.sizes()[objects["image"], ::-1] + SLACK
    # Corners fit as sides only where a box's centre is in the upper left quarter of its image.
    fit_as_sides = ((first + second <= limits) & np.isfinite(limits)).all(axis=1)
    if len(np.unique(objects["bbox"][inverted], axis=0)) >= 2 and fit_as_sides.mean() >= 0.95:
        raise InputError(
            f"{annotations.path}: xmax and ymax look like a width and a height: {inverted.sum():,} of "
            f"{len(objects):,} boxes end before they begin, yet they fit their images when read so. "
            + annotations.example(int(inverted.argmax()))
        )
    objects["bbox"] = np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=1)
    turned = inverted & (first != second).all(axis=1)
    return replace(
        annotations.repaired_if_few(TURNED, turned, "end before they begin", WRONG_ORDER), objects=objects
    )


def with_boxes(
    annotations: Annotations, start: NDArray[np.float64], sides: NDArray[np.float64]
) -> Annotations:
    """The annotations with these boxes in pixels, less those that have no area."""
    objects = annotations.objects.copy()
    objects["bbox"], objects["area"] = np.concatenate([start, sides], axis=1), sides.prod(axis=1)
    return without_empty_boxes(replace(annotations, objects=objects))

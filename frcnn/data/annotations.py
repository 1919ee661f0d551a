"""What the readers return, and the checks on boxes that hold for every format."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.data.files import abridged
from frcnn.data.records import Category, Objects, Repair
from frcnn.errors import InputError

Id = int | str

SLACK = 2  # pixels by which labelling tools overshoot an image
TURNED = "boxes dragged from another corner put the right way round"
IGNORED = "boxes marked `ignore` taken as crowd regions"

# NUL, a zero-width space, and the byte-order mark that the first line of a list of classes brings along.
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))


class ImageRecord(NamedTuple):
    """An image as its annotation describes it."""

    id: Id
    file_name: str
    size: tuple[int, int] | None  # (height, width), if stated


class ImageFile(NamedTuple):
    """An image as it was found."""

    path: Path
    upright: bool  # False if the boxes were drawn on the stored pixels, without the EXIF rotation


def _in_one_list(image: ImageRecord, record: int) -> str:
    return f"annotations[{record}] on {image.file_name}"


@dataclass(frozen=True)
class Annotations:
    """What the annotation files of one split say, in whatever format."""

    path: Path
    images: Sequence[ImageRecord]
    classes: tuple[Category, ...]
    objects: Objects
    repairs: tuple[Repair, ...] = ()
    annotated: bool = True
    marks_difficult: bool = False  # its objects are each difficult or not, so VOC's metrics apply too
    own_ids: bool = True  # the classes' ids are the user's, and were not made up in reading
    place: Callable[[ImageRecord, int], str] = _in_one_list  # where the user finds an object's record
    files: Sequence[ImageFile] = ()  # one for each image, once they have been looked for

    def repaired(self, what: str, which: NDArray[np.bool_]) -> "Annotations":
        """These annotations, with a repair to some of their objects on record."""
        records = [
            self.place(self.images[image], record)
            for image, record in self.objects[which][["image", "record"]].tolist()
        ]
        return replace(self, repairs=self.repairs + repairs_from({what: records}))

    def example(self, row: int) -> str:
        """A sentence that shows the user one of the objects."""
        found = self.objects[row]
        where = self.place(self.images[found["image"]], found["record"])
        return f"For example, {where} is {found['bbox'].tolist()}."

    def sizes(self) -> NDArray[np.float64]:
        """(height, width) of each image; infinite where it is not known."""
        return np.array([image.size or (np.inf, np.inf) for image in self.images], np.float64).reshape(-1, 2)


def repairs_from(found: Mapping[str, Sequence[str]]) -> tuple[Repair, ...]:
    """A Repair for each kind that has any records."""
    return tuple(Repair(what, records) for what, records in found.items() if records)


def refuse_images(source: Path | str, problems: Sequence[str], images: int) -> None:
    """Raise one error for all the images that have a problem, if any has."""
    if problems:
        count = f"{len(problems):,} of {images:,} images cannot be used"
        raise InputError(f"{source}: {count}:\n  " + abridged(problems, separator="\n  "))


def class_name(text: str) -> str:
    """The form in which names are compared: macOS and Windows store accents differently."""
    return unicodedata.normalize("NFC", " ".join(text.translate(_INVISIBLE).split()))


def corners(bbox: NDArray[np.float64]) -> NDArray[np.float64]:
    """(x, y, width, height) as (x1, y1, x2, y2)."""
    return np.concatenate([bbox[:, :2], bbox[:, :2] + bbox[:, 2:]], axis=1)


def wrong_convention(bbox: NDArray[np.float64], sizes: NDArray[np.float64]) -> str | None:
    """What COCO boxes look like, if not (x, y, width, height) in pixels. `sizes` is each one's image size."""
    if looks_fractional(bbox):
        return "fractions from 0 to 1, not pixels"
    limits = sizes[:, ::-1] + SLACK
    fit_as_corners = ((bbox[:, 2:] >= bbox[:, :2]) & (bbox[:, 2:] <= limits)).all(axis=1)
    overflow = (bbox[:, :2] + bbox[:, 2:] > limits).any(axis=1)
    # A few large objects that the border cuts can pass for corners, so one box proves nothing.
    if overflow.sum() >= max(2, 0.1 * len(bbox)) and fit_as_corners.mean() >= 0.95:
        return (
            f"corners (xyxy), not [x, y, width, height]: {overflow.sum():,} of {len(bbox):,} "
            "leave their image, yet they fit when read as corners"
        )
    return None


def looks_fractional(coordinates: NDArray[np.float64]) -> bool:
    """Whether boxes are all within about a pixel of the origin."""
    return bool(coordinates.any() and np.abs(coordinates).max() < 1.5)


def without_empty_boxes(annotations: Annotations) -> Annotations:
    """Drop the boxes that have no area: no detection could ever match one."""
    empty = annotations.objects["bbox"][:, 2:].min(axis=1) <= 0
    annotations = annotations.repaired("empty boxes dropped", empty)
    return replace(annotations, objects=annotations.objects[~empty])


class Clipped(NamedTuple):
    """The boxes to train on, a row for each object."""

    boxes: NDArray[np.float32]  # (N, 4) as (x1, y1, x2, y2)
    usable: NDArray[np.bool_]  # (N,) some of it lies inside the image
    annotations: Annotations  # the same objects, with the clipping on record


def clip_boxes(annotations: Annotations) -> Clipped:
    """Cut every box to its image, where the image's size is known."""
    objects = annotations.objects
    stated = corners(objects["bbox"])
    limits = np.tile(annotations.sizes()[objects["image"], ::-1], 2)
    boxes = np.clip(stated, 0, limits).astype(np.float32)
    usable = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) > 0
    # COCO rounds x and width to 0.01 apiece, so their sum can pass the border by that much.
    moved = np.abs(boxes - stated).max(axis=1) > 0.02
    annotations = annotations.repaired("boxes past the border clipped for training", moved & usable)
    return Clipped(
        boxes, usable, annotations.repaired("boxes outside the image left out of training", ~usable)
    )

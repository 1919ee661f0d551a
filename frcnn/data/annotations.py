"""What the readers return, and the checks on boxes that hold for every format."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.data.files import abridged
from frcnn.data.records import Category, Objects, Repair
from frcnn.errors import InputError

Id = int | str

SLACK = 2  # pixels by which labelling tools overshoot an image
TURNED = "boxes dragged from another corner put the right way round"
WRONG_ORDER = "Are the four numbers in another order or form than the file says?"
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
    upright: bool | None  # whether it was labelled with its EXIF rotation; None if nothing shows that
    is_turned: bool = False  # it has such a rotation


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
    gathered: bool = False  # it is all that a folder holds, and no list chose its images
    states_sizes: bool = True
    files: Sequence[ImageFile] = ()  # one for each image, once they have been looked for
    folders: frozenset[Path] = frozenset()  # those in which a change to a file could change what is read
    scored_labels: tuple[int, ...] | None = None  # those that `data.classes` chooses, if it is set

    def repaired(self, what: str, which: NDArray[np.bool_]) -> "Annotations":
        """These annotations, with a repair to some of their objects on record."""
        records = [
            self.place(self.images[image], record)
            for image, record in self.objects[which][["image", "record"]].tolist()
        ]
        return self.noting(what, records)

    def repaired_if_few(self, what: str, which: NDArray[np.bool_], fault: str, cause: str) -> "Annotations":
        """The same, for a repair that is a guess if the file is being misread."""
        self.refuse_many(which, fault, cause)
        return self.repaired(what, which)

    def refuse_many(self, which: NDArray[np.bool_], fault: str, cause: str) -> None:
        """A box that a tool writes again and again, as it does a placeholder, counts once."""
        distinct = len(np.unique(self.objects["bbox"][which], axis=0))
        if is_many(distinct, distinct + int((~which).sum())):
            raise InputError(
                f"{self.path}: {which.sum():,} of {len(which):,} boxes {fault}, too many to be "
                f"occasional mistakes. {cause} {self.example(int(which.argmax()))}"
            )

    def of_images(self, keep: NDArray[np.bool_]) -> "Annotations":
        """The annotations of some of the images, once those have been found."""
        objects = self.objects[keep[self.objects["image"]]]
        objects["image"] = (np.cumsum(keep) - 1)[objects["image"]]
        images, files = list(compress(self.images, keep)), list(compress(self.files, keep))
        return replace(self, images=images, files=files, objects=objects)

    def noting(self, what: str, records: Sequence[str]) -> "Annotations":
        return replace(self, repairs=self.repairs + repairs_from({what: records}))

    def example(self, row: int) -> str:
        """A sentence that shows the user one of the objects."""
        found = self.objects[row]
        where = self.place(self.images[found["image"]], found["record"])
        return f"For example, {where} is {found['bbox'].tolist()}."

    def sizes(self) -> NDArray[np.float64]:
        """(height, width) of each image; infinite where it is not known."""
        return np.array([image.size or (np.inf, np.inf) for image in self.images], np.float64).reshape(-1, 2)


def is_many(count: int, total: int) -> bool:
    """A repair is for the odd record. When this many need the same one, the file is being misread."""
    return count >= 4 and count >= 0.2 * total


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
    cause = "Are they points, or were fractions rounded to whole numbers?"
    annotations = annotations.repaired_if_few("empty boxes dropped", empty, "have no area", cause)
    return replace(annotations, objects=annotations.objects[~empty])


def without_copies(annotations: Annotations) -> Annotations:
    """A box that is written twice is one object. No detector could find it twice."""
    objects = annotations.objects
    keys: list[Any] = [*objects["bbox"].T, *(objects[key] for key in ("area", "crowd", "label", "image"))]
    order = np.lexsort(keys)
    is_copy = np.zeros(len(objects), bool)
    is_copy[order[1:]] = np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0)
    return replace(annotations.repaired("repeated boxes merged", is_copy), objects=objects[~is_copy])


def check_inside(annotations: Annotations) -> None:
    """The border may cut an object, but seldom hides most of it."""
    objects = annotations.objects
    centres = objects["bbox"][:, :2] + objects["bbox"][:, 2:] / 2
    sizes = annotations.sizes()[objects["image"], ::-1]
    outside = ((centres < 0) | (centres > sizes)).any(axis=1)
    cause = "Were the images resized, cropped or turned after labelling, or are x and y exchanged?"
    annotations.refuse_many(outside, "lie mostly outside their images", cause)
    # Boxes drawn on a larger image leave by the right and by the bottom alike, and by no other side.
    # Those of people whose legs the border cuts leave by the bottom alone.
    beyond = objects["bbox"][:, :2] + objects["bbox"][:, 2:] > 1.02 * sizes + SLACK
    right, bottom = beyond.sum(axis=0)
    left, top = (objects["bbox"][:, :2] <= 0).sum(axis=0)
    if right > 3 * left and bottom > 3 * top and min(right, bottom) >= max(right, bottom) / 4:
        annotations.refuse_many(
            beyond.any(axis=1), "pass the right or the lower border, and few reach the others", cause
        )


class Clipped(NamedTuple):
    """The boxes to train on, a row for each object."""

    boxes: NDArray[np.float32]  # (N, 4) as (x1, y1, x2, y2)
    usable: NDArray[np.bool_]  # (N,) some of it lies inside the image
    annotations: Annotations  # the same objects, with the clipping on record


def clip_boxes(annotations: Annotations) -> Clipped:
    """Cut every box to its image, where the image's size is known."""
    check_inside(annotations)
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

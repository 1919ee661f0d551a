"""YOLO's labels: a text file for each image, with a class and fractions of the image's size on each line."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from frcnn.data.annotations import TURNED, Annotations, ImageRecord
from frcnn.data.files import FileFinder, walk
from frcnn.data.formats.draft import (
    Draft,
    Found,
    Shape,
    Source,
    files_for_images,
    from_shapes,
    id_of,
    with_boxes,
)
from frcnn.data.formats.lists import images_in_list
from frcnn.data.formats.parsing import head, number, read_text
from frcnn.data.formats.yolo_index import find_entry, names_near, read_index
from frcnn.data.images import SUFFIXES
from frcnn.data.records import Category
from frcnn.errors import InputError


def recognises(path: Path) -> bool:
    return bool(re.match(rb"\s*\d[\d.e+]*([ \t]+[-+\d.,eE]+){4}", head(path, 256)))


def read_indexed(source: Source) -> Draft:
    """The split `source.part` of a data.yaml or obj.data. An image with no label file has no objects."""
    index = read_index(source.annotations)
    found: Found = defaultdict(list)
    entries = [source.images]  # if the user has named another folder
    if source.images == index.path.parent:
        entries = [find_entry(index, entry) for entry in index.splits[source.part or ""]]
    files = list(dict.fromkeys(file for entry in entries for file in _images_of(entry, source.images, found)))
    labels = [_label_file(file) for file in files]
    found["images without a label file taken as empty"] = [
        file.name for file, label in zip(files, labels, strict=True) if label is None
    ]
    used = set(labels)
    for entry in filter(Path.is_dir, entries):
        folder = _label_folder(entry)
        stray = [path.name for path in walk(folder, {".txt"}) if path not in used and recognises(path)]
        found["label files without an image left out"] += stray
    images = [ImageRecord(id_, file.name, None) for id_, file in zip(_ids(files), files, strict=True)]
    annotations = _annotations(index.path, images, labels, index.names, found, index.has_keypoints)
    return Draft(replace(annotations, annotated=any(labels)), _to_pixels, files)


def read(source: Source) -> Draft:
    """A folder of label files that no index describes. As in LabelImg, an image may not be labelled yet."""
    labels = files_for_images(source, ".txt", recognises)
    images = [ImageRecord(id_of(file, source), id_of(file, source), None) for file in labels]
    names = names_near(source.annotations)
    annotations = _annotations(source.annotations, images, labels, names, defaultdict(list))
    return Draft(annotations, _to_pixels, named_after_images=True, unlabelled="images without a label file")


def _images_of(entry: Path, folder: Path, found: Found) -> list[Path]:
    if not entry.is_dir():
        return images_in_list(entry, FileFinder(folder, SUFFIXES), found)
    if not (files := list(walk(entry, SUFFIXES))):
        raise InputError(f"{entry}: no images in this folder")
    return files


def _label_folder(images: Path) -> Path:
    """The same path with its last `images` changed to `labels`, if there is such a folder."""
    for parent in (images, *images.parents):
        if parent.name.lower() in ("images", "jpegimages"):
            folders = (parent.with_name(name) / images.relative_to(parent) for name in ("labels", "Labels"))
            return next(filter(Path.is_dir, folders), images)
    return images


def _label_file(image: Path) -> Path | None:
    folders = (_label_folder(image.parent), image.parent)
    return next(
        filter(Path.is_file, (f / (image.stem + end) for f in folders for end in (".txt", ".TXT"))), None
    )


def _ids(files: Sequence[Path]) -> list[str]:
    """Each file's path from the folder that holds them all, without its extension if that is not needed."""
    paths = [Path(os.path.normpath(file.absolute())) for file in files]
    top = os.path.commonpath([path.parent for path in paths])
    names = [path.relative_to(top) for path in paths]
    stems = Counter(name.with_suffix("") for name in names)
    return [(name if stems[name.with_suffix("")] > 1 else name.with_suffix("")).as_posix() for name in names]


def _annotations(
    path: Path,
    images: Sequence[ImageRecord],
    labels: Sequence[Path | None],
    names: dict[int, str] | None,
    found: Found,
    has_keypoints: bool = False,
) -> Annotations:
    shapes = [_shapes(file, names, has_keypoints) if file else [] for file in labels]
    if not names:
        names = {id_: str(id_) for id_ in sorted({int(shape.name) for one in shapes for shape in one})}
        found["classes named by their numbers, for want of a data.yaml or classes.txt"] = list(names.values())
    classes: dict[str, Category] = {}
    for id_, name in names.items():
        if not name:
            raise InputError(f"{path}: the name of class {id_} is empty")
        if classes.setdefault(name, Category(id_, name)).id != id_:
            found["repeated categories merged by name"].append(f"'{name}' with id {id_}")
    return from_shapes(
        path,
        images,
        shapes,
        found,
        lambda image, line: f"line {line} of {image.id}.txt",
        list(classes.values()),
    )


def _shapes(path: Path, names: dict[int, str] | None, has_keypoints: bool) -> list[Shape]:
    """Each line's box as (centre x, centre y, width, height), in fractions."""
    shapes = []
    for line, text in enumerate(read_text(path).splitlines(), 1):
        where, cells = f"{path}, line {line}", text.split()
        if not cells:
            continue
        id_, *values = (number(cell, f"{where}: a value") for cell in cells[: 5 if has_keypoints else None])
        if id_ < 0 or id_ != int(id_) or (names and int(id_) not in names):
            known = (
                f"the named classes run from {min(names)} to {max(names)}" if names else "not a count from 0"
            )
            raise InputError(f"{where}: the class is {cells[0]}, but {known}")
        if len(values) < 4 or len(values) % 2:
            raise InputError(
                f"{where}: has {len(cells)} values. Expected a class and then a box's centre x, centre y, "
                "width and height, or a polygon's points"
            )
        if max(map(abs, values)) > 2:
            raise InputError(f"{where}: '{text.strip():.80}' looks like pixels, not fractions from 0 to 1")
        if len(values) > 4:
            xs, ys = values[::2], values[1::2]
            values = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
        shapes.append(Shape(names[int(id_)] if names else str(int(id_)), values, line))
    return shapes


def _to_pixels(annotations: Annotations) -> Annotations:
    scale = annotations.sizes()[annotations.objects["image"], ::-1]
    if not np.isfinite(scale).all():
        raise InputError(f"{annotations.path}: YOLO's boxes need their images. Give the dataset's folder")
    centres, sides = np.split(annotations.objects["bbox"], 2, axis=1)
    _check_centres(annotations)
    annotations = annotations.repaired(TURNED, (sides.min(axis=1) < 0) & (abs(sides).min(axis=1) > 0))
    return with_boxes(annotations, (centres - abs(sides) / 2) * scale, abs(sides) * scale)


def _check_centres(annotations: Annotations) -> None:
    """Converters that write a corner for the centre give boxes that hang over the left and the top."""
    boxes, rows = np.unique(annotations.objects["bbox"], axis=0, return_index=True)
    first, second = np.split(boxes, 2, axis=1)
    overflow = (first - second / 2 < -0.01).any(axis=1)
    if overflow.sum() < max(5, 0.1 * len(boxes)):
        return
    for form, fits in (("corners (xyxy)", second > first), ("a corner and two sides", first + second < 1.01)):
        if fits.all(axis=1).mean() >= 0.95:
            raise InputError(
                f"{annotations.path}: the boxes look like {form}, not a centre and two sides: "
                f"{overflow.sum():,} of {len(boxes):,} leave their image, yet they fit when read so. "
                + annotations.example(rows[overflow.argmax()])
            )

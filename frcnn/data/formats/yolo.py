"""YOLO's labels: a text file for each image, with a class and fractions of the image's size on each line."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from frcnn.data.annotations import TURNED, WRONG_ORDER, Annotations, ImageRecord, is_many
from frcnn.data.files import FileFinder, abridged, folded, walk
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
from frcnn.data.formats.parsing import head
from frcnn.data.formats.yolo_index import Index, class_lists, find_entry, index_near, read_index
from frcnn.data.formats.yolo_lines import boxes_of, read_lines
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
    labels = _label_files(files, list(filter(Path.is_dir, entries)), index.path, found)
    images = [ImageRecord(id_, file.name, None) for id_, file in zip(_ids(files), files, strict=True)]
    annotations = _annotations(index.path, images, labels, index, found)
    gathered = any(map(Path.is_dir, entries))
    folders = {entry if entry.is_dir() else entry.parent for entry in entries}
    folders |= {_label_folder(folder) for folder in {file.parent for file in files}}
    annotations = replace(
        annotations, annotated=any(labels), gathered=gathered, folders=annotations.folders | folders
    )
    return Draft(annotations, _to_pixels, files)


def read(source: Source) -> Draft:
    """A folder of label files that no index describes. As in LabelImg, an image may not be labelled yet."""
    labels = files_for_images(source, ".txt", recognises)
    images = [ImageRecord(id_of(file, source), id_of(file, source), None) for file in labels]
    index = index_near(source.annotations)
    annotations = _annotations(source.annotations, images, labels, index, defaultdict(list))
    return Draft(
        replace(annotations, gathered=True),
        _to_pixels,
        named_after_images=True,
        unlabelled="images without a label file",
    )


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


def _label_files(
    images: Sequence[Path], folders: Sequence[Path], index: Path, found: Found
) -> list[Path | None]:
    """Each image's, whatever its case, and with or without the image's extension before its own."""
    places = cache(lambda folder: list(dict.fromkeys([_label_folder(folder), folder])))

    @cache
    def texts_in(folder: Path) -> dict[str, Path]:
        texts = sorted(folder.glob("[!.]*.[tT][xX][tT]"))
        return {folded(path.stem).name: path for path in texts} | {path.stem: path for path in texts}

    def label_of(image: Path) -> Path | None:
        stems = (image.stem, folded(image.stem).name, folded(image.name).name)
        tables = map(texts_in, places(image.parent))
        return next((table[stem] for table in tables for stem in stems if stem in table), None)

    labels = list(map(label_of, images))
    bare = [image.name for image, label in zip(images, labels, strict=True) if label is None]
    # Not those of the images that lie beside these, and are another split's.
    parents = dict.fromkeys(image.parent for image in images)
    claimed = {
        label_of(path) for folder in parents for path in folder.iterdir() if path.suffix.lower() in SUFFIXES
    }
    texts = [path for folder in parents for path in texts_in(places(folder)[0]).values()]
    texts += [path for folder in folders for path in walk(_label_folder(folder), {".txt"})]
    strays = [path.name for path in dict.fromkeys(texts) if path not in claimed and recognises(path)]
    if is_many(min(len(bare), len(strays)), len(images)):
        raise InputError(
            f"{index}: {len(bare):,} images have no label file ({abridged(bare, 3)}), and {len(strays):,} "
            f"label files have no image ({abridged(strays, 3)}). Name each label file after its image"
        )
    found["images without a label file taken as empty"] = bare
    found["label files without an image left out"] = strays
    return labels


def _ids(files: Sequence[Path]) -> list[str]:
    """Each file's path from the folder that holds them all, without its extension if that is not needed."""
    paths = [Path(os.path.normpath(file.absolute())) for file in files]
    top = os.path.commonpath([path.parent for path in paths])
    names = [path.relative_to(top) for path in paths]
    stems = Counter(name.with_suffix("") for name in names)
    return [(name if stems[name.with_suffix("")] > 1 else name.with_suffix("")).as_posix() for name in names]


def _annotations(
    path: Path, images: Sequence[ImageRecord], labels: Sequence[Path | None], index: Index, found: Found
) -> Annotations:
    files = [(file, read_lines(file) if file else []) for file in labels]
    lists = class_lists({file.parent for file in labels if file}, path, index)
    numbers = sorted({line.class_id for _, lines in files for line in lines})
    by_number = {
        id_: str(id_) for id_ in numbers if index.stated_classes is None or id_ < index.stated_classes
    }
    tables = list(filter(None, [index.names, *lists.values()]))
    if not tables:
        found["classes named by their numbers, for want of a data.yaml or classes.txt"] = [
            *by_number.values()
        ]
    shapes = []
    for (file, lines), boxes in zip(files, boxes_of(files, index.has_keypoints), strict=True):
        names = (lists[file.parent] if file else None) or by_number
        for line in lines:
            if line.class_id not in names:
                known = f"there are {index.stated_classes} classes, from 0"
                if names is not by_number:
                    known = f"the named classes run from {min(names)} to {max(names)}"
                raise InputError(f"{file}, line {line.number}: the class is {line.class_id}, but {known}")
        shapes.append(
            [Shape(names[line.class_id], box, line.number) for line, box in zip(lines, boxes, strict=True)]
        )
    classes = _class_table(tables or [by_number], path, found)
    annotations = from_shapes(path, images, shapes, found, _place, classes)
    around = {index.path.parent, *path.absolute().parents[:2]} if path.is_dir() else {path.parent}
    return replace(annotations, states_sizes=False, folders=frozenset(around | {*index.folders}))


def _place(image: ImageRecord, line: int) -> str:
    return f"line {line} of {image.id}.txt"


def _class_table(tables: Sequence[dict[int, str]], path: Path, found: Found) -> list[Category]:
    """The first list's, and then the names that only other folders have."""
    classes: dict[str, Category] = {}
    for id_, name in tables[0].items():
        if not name:
            raise InputError(f"{path}: the name of class {id_} is empty")
        if classes.setdefault(name, Category(id_, name)).id != id_:
            found["repeated categories merged by name"].append(f"'{name}' with id {id_}")
    others = dict.fromkeys(name for table in tables for name in table.values() if name not in classes)
    first_free = max(tables[0], default=0) + 1
    return [*classes.values(), *(Category(*row) for row in enumerate(others, first_free))]


def _to_pixels(annotations: Annotations) -> Annotations:
    scale = annotations.sizes()[annotations.objects["image"], ::-1]
    if not np.isfinite(scale).all():
        raise InputError(f"{annotations.path}: YOLO's boxes need their images. Give the dataset's folder")
    centres, sides = np.split(annotations.objects["bbox"], 2, axis=1)
    _check_centres(annotations)
    turned = (sides.min(axis=1) < 0) & (abs(sides).min(axis=1) > 0)
    annotations = annotations.repaired_if_few(TURNED, turned, "have a negative width or height", WRONG_ORDER)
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

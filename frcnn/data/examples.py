"""From annotations to a split: find each image, check it against its record, and clip its boxes."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from frcnn.data.annotations import Annotations, ImageRecord, check_convention, clip_boxes, repairs_from
from frcnn.data.files import FileFinder, abridged
from frcnn.data.images import SUFFIXES, dimensions, pixels, read_header
from frcnn.data.records import Example, Split
from frcnn.errors import InputError

DECODE_LIMIT = 2000  # a split with more images has only their headers read before training


class _Located(NamedTuple):
    path: Path
    size: tuple[int, int]
    upright: bool


def build_split(name: str, annotations: Annotations, folder: Path, *, decode_all: bool = False) -> Split:
    """The split for annotations and the folder of their images, or an error that lists the bad images."""
    located, annotations = _locate_images(annotations, folder)
    if not annotations.pascal:
        check_convention(annotations)  # again, now that every size is known
    boxes, usable, annotations = clip_boxes(annotations)

    order = np.argsort(annotations.objects["image"], kind="stable")
    truth, boxes = annotations.objects[order], boxes[order][usable[order]]
    kept = truth[usable[order]]
    labels, crowd = kept["label"].copy(), kept["crowd"].copy()
    edges = np.arange(len(located) + 1)
    truth_at, kept_at = (np.searchsorted(rows["image"], edges).tolist() for rows in (truth, kept))
    examples = []
    for index, (record, image) in enumerate(zip(annotations.images, located, strict=True)):
        rows, stated = slice(*kept_at[index : index + 2]), truth[slice(*truth_at[index : index + 2])]
        examples.append(
            Example(
                record.id,
                image.path.name,
                image.path,
                image.size,
                boxes[rows],
                labels[rows],
                crowd[rows],
                stated,
                image.upright,
            )
        )

    notes = [f"{name}: {repair}" for repair in annotations.repairs]
    if decode_all or len(examples) <= DECODE_LIMIT:
        _refuse(annotations, _undecodable(examples))
    else:
        notes.append(
            f"{name}: over {DECODE_LIMIT:,} images, so only their headers were read; "
            "`frcnn check-data` also finds truncated ones"
        )
    return Split(
        name,
        annotations.classes,
        examples,
        tuple(notes),
        annotations.repairs,
        annotations.annotated,
        annotations.pascal,
    )


def _locate_images(annotations: Annotations, folder: Path) -> tuple[list[_Located], Annotations]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of images")
    finder = FileFinder(folder, SUFFIXES)
    found: dict[str, list[str]] = defaultdict(list)
    owners: dict[Path, ImageRecord] = {}
    located, problems = [], []
    for record in tqdm(annotations.images, "Finding images", leave=False, disable=None, delay=2):
        try:
            image = _locate(record, finder, annotations.pascal)
        except InputError as error:
            problems.append(f"image {record.id!r}: {error}")
            continue
        located.append(image)
        owner = owners.setdefault(image.path, record)
        if owner is not record and (annotations.pascal or owner.file_name != record.file_name):
            problems.append(
                f"images {owner.id!r} ('{owner.file_name}') and {record.id!r} ('{record.file_name}') "
                f"both lead to {image.path}, so the file of one is missing"
            )
        elif owner is not record:
            found["files listed under several ids kept as separate images"].append(record.file_name)
        if record.file_name != record.id and not image.path.as_posix().endswith(record.file_name):
            found["images found under another name or folder"].append(
                f"'{record.file_name}' as {image.path.name}"
            )
        if not image.upright:
            found["EXIF rotations ignored, since the annotated size is the unrotated one"].append(
                image.path.name
            )
    _refuse(annotations, problems)
    images = [
        record._replace(size=image.size) for record, image in zip(annotations.images, located, strict=True)
    ]
    return located, replace(annotations, images=images, repairs=annotations.repairs + repairs_from(found))


def _locate(record: ImageRecord, finder: FileFinder, pascal: bool) -> _Located:
    path = None
    if pascal:  # the XML file's own name is the better guide: <filename> goes stale when a pair is renamed
        suffix = Path(record.file_name).suffix
        path = finder.find(f"{record.id}{suffix if suffix.lower() in SUFFIXES else ''}")
    path = path or finder.find(record.file_name)
    if path is None:
        raise InputError(f"'{record.file_name}' is missing from {finder.folder}")
    header = read_header(path)
    if record.size is None or record.size == header.upright:
        return _Located(path, header.upright, upright=True)
    if record.size == header.stored:
        return _Located(path, header.stored, upright=False)
    raise InputError(
        f"{path} is {dimensions(header.upright)} but is annotated as {dimensions(record.size)}. "
        "If the image was resized or turned after labelling, its boxes no longer fit; "
        "if not, correct or remove the stated size"
    )


def _undecodable(examples: Sequence[Example]) -> list[str]:
    def problem(example: Example) -> str | None:
        try:
            pixels(example)
        except InputError as error:
            return f"image {example.id!r}: {error}"
        return None

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        problems = pool.map(problem, examples)
        return list(
            filter(None, tqdm(problems, "Decoding", len(examples), leave=False, disable=None, delay=2))
        )


def _refuse(annotations: Annotations, problems: Sequence[str]) -> None:
    if problems:
        count = f"{len(problems):,} of {len(annotations.images):,} images cannot be used"
        raise InputError(f"{annotations.path}: {count}:\n  " + abridged(problems, separator="\n  "))

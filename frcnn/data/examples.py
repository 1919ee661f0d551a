"""From annotations to a split: clip the boxes, and make sure that the images decode."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from frcnn.data.annotations import Annotations, clip_boxes, refuse_images
from frcnn.data.images import check_size, decode
from frcnn.data.records import Example, PixelRange, Split
from frcnn.data.tones import common_range, robust_range, scale_of
from frcnn.errors import InputError
from frcnn.machine.hardware import cores
from frcnn.settings.data import DataSettings

DECODE_LIMIT = 2000  # a split with more images has only their headers read before training
_SAMPLE = 200  # images of such a split that are decoded to find the range of its pixels
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".jp2", ".ppm", ".pgm", ".json")


def build_split(name: str, annotations: Annotations) -> Split:
    """The split for annotations whose images have been found."""
    boxes, usable, annotations = clip_boxes(annotations)
    order = np.argsort(annotations.objects["image"], kind="stable")
    truth, boxes = annotations.objects[order], boxes[order][usable[order]]
    kept = truth[usable[order]]
    labels, crowd = kept["label"].copy(), kept["crowd"].copy()
    edges = np.arange(len(annotations.images) + 1)
    truth_at, kept_at = (np.searchsorted(rows["image"], edges).tolist() for rows in (truth, kept))
    examples = []
    for index, (record, image) in enumerate(zip(annotations.images, annotations.files, strict=True)):
        rows, stated = slice(*kept_at[index : index + 2]), truth[slice(*truth_at[index : index + 2])]
        examples.append(
            Example(
                record.id,
                image.path.name,
                image.path,
                record.size or (0, 0),
                boxes[rows],
                labels[rows],
                crowd[rows],
                stated,
                image.upright is not False,
            )
        )

    notes = tuple(f"{name}: {repair}" for repair in annotations.repairs)
    return Split(
        name,
        annotations.classes,
        examples,
        notes,
        annotations.repairs,
        annotations.annotated,
        annotations.marks_difficult,
    )


def decoded(
    splits: Sequence[Split], settings: DataSettings, *, measure_range: bool, decode_all: bool = False
) -> list[Split]:
    """The splits, once their images are known to decode, or an error that lists those that do not.

    All their 16-bit images get one scale: that of the settings, or with `measure_range` the first split's.
    """
    notes, ranges = zip(*(_decode(split, decode_all) for split in splits), strict=True)
    scale, measured = scale_of(settings.bit_depth, settings.pixel_range), None
    if scale is None and measure_range and ranges[0]:
        scale = measured = common_range(ranges[0])
    for lines, split, own in zip(notes, splits, ranges, strict=True):
        if own and isinstance(scale, tuple):
            lines.append(_scale_note(split, own, scale, "bit_depth" if settings.bit_depth else "pixel_range"))
    return [
        replace(
            split,
            examples=[replace(one, scale=scale) for one in split.examples] if scale else split.examples,
            notes=(*split.notes, *lines),
            pixel_range=measured,
        )
        for split, lines in zip(splits, notes, strict=True)
    ]


def _scale_note(split: Split, ranges: Sequence[PixelRange], scale: PixelRange, setting: str) -> str:
    black, white = scale
    note = (
        f"In the 16-bit images of '{split.name}', {black:,} is black and {white:,} is white (data.{setting})"
    )
    beyond = sum(low < black or high > white for low, high in ranges)
    return f"{note}; {beyond:,} of {len(ranges):,} go beyond that" if beyond else note


def _decode(split: Split, decode_all: bool) -> tuple[list[str], list[PixelRange]]:
    """Notes for the user, and the robust range of each 16-bit image."""
    examples, notes = split.examples, []
    if not decode_all and len(examples) > DECODE_LIMIT:
        notes.append(
            f"{split.name}: over {DECODE_LIMIT:,} images, so only their headers were read; "
            "`frcnn check-data` also finds truncated ones"
        )
        examples = [example for example in examples if example.name.lower().endswith(_MAY_BE_DEEP)]
        examples = examples[:: len(examples) // _SAMPLE + 1]
    with ThreadPoolExecutor(min(cores(), 8)) as pool:
        found = list(
            tqdm(pool.map(_range, examples), "Decoding", len(examples), leave=False, disable=None, delay=2)
        )
    refuse_images(split.name, [problem for problem in found if isinstance(problem, str)], len(split.examples))
    return notes, [each for each in found if isinstance(each, tuple)]


def _range(example: Example) -> PixelRange | str | None:
    """That of a 16-bit image, None for any other, or else what is wrong with the file."""
    if not isinstance(example.source, Path):
        return None
    try:
        image = decode(example.source, example.upright)
        check_size(example, image)
    except InputError as error:
        return f"image {example.id!r}: {error}"
    return robust_range(image) if image.dtype == np.uint16 else None

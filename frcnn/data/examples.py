"""From annotations to a split: clip the boxes, and make sure that the images decode."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from frcnn.data.annotations import Annotations, clip_boxes, refuse_images
from frcnn.data.images import bits_in_use, check_size, decode
from frcnn.data.records import Example, Split
from frcnn.errors import InputError

DECODE_LIMIT = 2000  # a split with more images has only their headers read before training
_SAMPLE = 200  # images of such a split that are decoded to find its bit depth
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".jp2", ".ppm", ".pgm")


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
                image.upright,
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
    splits: Sequence[Split], bit_depth: int | None, *, measure_depth: bool, decode_all: bool = False
) -> list[Split]:
    """The splits, once their images are known to decode, or an error that lists those that do not.

    All their 16-bit images get one scale: `bit_depth`, or with `measure_depth` that of the brightest.
    """
    notes, depths = zip(*(_decode(split, decode_all) for split in splits), strict=True)
    scale = bit_depth or (max(depths) if measure_depth else None) or None
    for lines, split, depth in zip(notes, splits, depths, strict=True):
        if depth and scale:
            lines.append(
                f"The 16-bit images of '{split.name}' are scaled as {scale}-bit ones (data.bit_depth)"
                + f", though some need {depth} bits: what is brighter becomes white" * (depth > scale)
            )
    return [
        replace(
            split,
            examples=[replace(one, bit_depth=scale) for one in split.examples] if scale else split.examples,
            notes=(*split.notes, *lines),
            bit_depth=scale,
        )
        for split, lines in zip(splits, notes, strict=True)
    ]


def _decode(split: Split, decode_all: bool) -> tuple[list[str], int]:
    """Notes for the user, and the bits that the brightest 16-bit image uses, or 0 if there is none."""
    examples, notes = split.examples, []
    if not decode_all and len(examples) > DECODE_LIMIT:
        notes.append(
            f"{split.name}: over {DECODE_LIMIT:,} images, so only their headers were read; "
            "`frcnn check-data` also finds truncated ones"
        )
        examples = [example for example in examples if example.name.lower().endswith(_MAY_BE_DEEP)]
        examples = examples[:: len(examples) // _SAMPLE + 1]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        found = list(
            tqdm(pool.map(_depth, examples), "Decoding", len(examples), leave=False, disable=None, delay=2)
        )
    refuse_images(split.name, [problem for problem in found if isinstance(problem, str)], len(split.examples))
    return notes, max((depth for depth in found if isinstance(depth, int)), default=0)


def _depth(example: Example) -> int | str:
    """The bits in use in a 16-bit image, 0 for any other, or else what is wrong with the file."""
    if not isinstance(example.source, Path):
        return 0
    try:
        image = decode(example.source, example.upright)
        check_size(example, image)
    except InputError as error:
        return f"image {example.id!r}: {error}"
    return bits_in_use(image) if image.dtype == np.uint16 else 0

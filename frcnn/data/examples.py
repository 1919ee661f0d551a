"""From annotations to a split: clip the boxes, and make sure that the images decode."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from frcnn.data.annotations import Annotations, clip_boxes, refuse_images
from frcnn.data.images import pixels
from frcnn.data.records import Example, Split
from frcnn.errors import InputError

DECODE_LIMIT = 2000  # a split with more images has only their headers read before training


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


def decoded(split: Split, *, decode_all: bool = False) -> Split:
    """The split, once its images are known to decode, or an error that lists those that do not."""
    examples = split.examples
    if not decode_all and len(examples) > DECODE_LIMIT:
        note = (
            f"{split.name}: over {DECODE_LIMIT:,} images, so only their headers were read; "
            "`frcnn check-data` also finds truncated ones"
        )
        return replace(split, notes=(*split.notes, note))

    def problem(example: Example) -> str | None:
        try:
            pixels(example)
        except InputError as error:
            return f"image {example.id!r}: {error}"
        return None

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        problems = tqdm(
            pool.map(problem, examples), "Decoding", len(examples), leave=False, disable=None, delay=2
        )
        refuse_images(split.name, list(filter(None, problems)), len(examples))
    return split

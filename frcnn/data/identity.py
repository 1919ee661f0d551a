"""Telling whether two splits, or two images, are the same data wherever they lie."""

import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from frcnn.data.examples import DECODE_LIMIT
from frcnn.data.records import Example, Split
from frcnn.errors import InputError

_SAMPLE_BYTES = 4096


def fingerprint(split: Split) -> str:
    """A digest of a split's classes, annotations and images, and not of their paths or dates.

    In a split too large to decode before training, a file stands for its length and a sample of its bytes.
    """
    digest = hashlib.sha256(repr([tuple(category) for category in split.classes]).encode())
    whole = len(split.examples) <= DECODE_LIMIT
    for example in split.examples:
        digest.update(repr((example.id, example.size, example.upright, len(example.boxes))).encode())
        arrays = [example.boxes, example.labels, example.crowd]
        if example.truth is not None:
            arrays += [example.truth[field] for field in ("bbox", "area", "difficult")]
        for array in arrays:
            digest.update(array.tobytes())
        digest.update(_image_digest(example, whole))
    return digest.hexdigest()[:16]


def shared_images(first: Split, second: Split) -> list[tuple[Example, Example]]:
    """The images of `second` that `first` has too, byte for byte under any name, each with its twin."""
    by_length = defaultdict(list)
    for example in first.examples:
        by_length[_length(example)].append(example)
    suspects = [example for example in second.examples if _length(example) in by_length]
    lengths = dict.fromkeys(map(_length, suspects))
    twins = {_image_digest(twin, whole=True): twin for length in lengths for twin in by_length[length]}
    return [
        (example, twin) for example in suspects if (twin := twins.get(_image_digest(example, whole=True)))
    ]


def _length(example: Example) -> tuple[int, int]:
    height, width = example.size
    return height * width, example.source.stat().st_size if isinstance(example.source, Path) else 0


def _image_digest(example: Example, whole: bool) -> bytes:
    if not isinstance(example.source, Path):
        return hashlib.sha256(np.ascontiguousarray(example.source).data).digest()
    try:
        with example.source.open("rb", buffering=0) as file:
            if whole:
                return hashlib.file_digest(file, "sha256").digest()
            length = example.source.stat().st_size
            file.seek(max(length - _SAMPLE_BYTES, 0) // 2)
            return hashlib.sha256(b"%d:" % length + file.read(_SAMPLE_BYTES)).digest()
    except OSError as error:
        raise InputError(f"{example.source}: {error.strerror}") from None

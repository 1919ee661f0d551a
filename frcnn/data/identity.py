"""Telling whether two splits are the same data, wherever they lie."""

import hashlib
from pathlib import Path

import numpy as np

from frcnn.data.examples import DECODE_LIMIT
from frcnn.data.files import sample_digest
from frcnn.data.records import Example, Split
from frcnn.disk.files import file_digest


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


def _image_digest(example: Example, whole: bool) -> bytes:
    if not isinstance(example.source, Path):
        return hashlib.sha256(np.ascontiguousarray(example.source).data).digest()
    if whole:
        return file_digest(example.source)
    return example.identity.sample if example.identity else sample_digest(example.source)

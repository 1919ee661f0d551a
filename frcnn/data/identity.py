"""Telling by their contents whether two images, or two splits, are the same."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from frcnn.data.records import Example, Split, Trained

_SAMPLE_BYTES = 4096
_LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif")


def fingerprint(split: Split, image_digests: Iterable[bytes] | None = None) -> str:
    """A digest of a split's classes, annotations and images, and not of their paths or dates.

    `image_digests` stand in for the examples' own.
    """
    if image_digests is None and split.fingerprint:
        return split.fingerprint
    image_digests = map(_image_digest, split.examples) if image_digests is None else image_digests
    digest = hashlib.sha256(repr([tuple(category) for category in split.classes]).encode())
    for example, image_digest in zip(split.examples, image_digests, strict=False):
        digest.update(repr((example.id, example.size, example.upright, len(example.boxes))).encode())
        arrays = [example.boxes, example.labels, example.crowd]
        if example.truth is not None:
            arrays += [example.truth[field] for field in ("bbox", "area", "difficult")]
        for array in arrays:
            digest.update(array.tobytes())
        digest.update(image_digest)
    return digest.hexdigest()[:16]


def is_trained_on(examples: Sequence[Example], trained: Trained) -> NDArray[np.bool_]:
    """Whether each example has the bytes of a trained image. No generated scene has."""
    digests, quick = {example.digest for example in trained.examples}, set(trained.quick_digests)

    def is_known(example: Example) -> bool:
        if example.identity is None:
            return False
        return example.digest in digests or bool(quick and quick_digest(example) in quick)

    return np.array(list(map(is_known, examples)), bool)


def quick_digest(example: Example) -> int:
    """64 bits from a few kilobytes of the file, for a format in which those tell images apart."""
    path = Path(str(example.source))
    if path.suffix.lower() in _LOSSY:
        digest = sample_digest(path)
    elif path.suffix.lower() == ".png":
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 32, 0))  # it ends in a checksum of its pixels
            digest = hashlib.sha256(sample_digest(path) + file.read()).digest()
    else:
        digest = _image_digest(example)
    return int.from_bytes(digest[:8], "little")


def sample_digest(path: Path) -> bytes:
    """A digest of a file's length, and of 4 KiB from its middle."""
    with path.open("rb", buffering=0) as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(max(length - _SAMPLE_BYTES, 0) // 2)
        return hashlib.sha256(b"%d:" % length + file.read(_SAMPLE_BYTES)).digest()


def _image_digest(example: Example) -> bytes:
    if example.identity:
        return example.identity.digest
    assert not isinstance(example.source, Path), "a file is known by its contents once it has been decoded"
    return hashlib.sha256(np.ascontiguousarray(example.source).data).digest()

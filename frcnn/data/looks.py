"""An image's look: bits that differ little between near-identical images, and in half for unrelated ones.

Each bit is the sign of a fixed random projection of the edges in a thumbnail (SimHash), so the share of bits
that differ estimates the angle between two thumbnails. Runs save looks, so none of this may change.
"""

import hashlib
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import PIL.ImageOps
from numpy.typing import NDArray

from frcnn.data.headers import opened
from frcnn.data.images import decode
from frcnn.data.records import Example
from frcnn.errors import InputError

SIDE = 16  # of the thumbnail, and of the grid on which boxes are compared
BITS = 512


def look_of(example: Example) -> bytes | None:
    """None for a blank image, and for one that does not decode, which is reported elsewhere."""
    assert isinstance(example.source, Path)
    try:
        image = _small(example.source, example.upright)
    except InputError:
        return None
    thumbnail = cv2.resize(image.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    edges = np.concatenate([np.diff(thumbnail, axis=axis).ravel() for axis in (0, 1)])
    if np.abs(edges).max() < 0.01:
        return None
    return np.packbits(np.einsum("ij,j", _directions(len(edges)), edges) > 0).tobytes()


def layout_of(example: Example) -> NDArray[np.uint8]:
    """A bit for each cell of a grid over the image: whether some box touches it."""
    cells = np.zeros((SIDE, SIDE), bool)
    scaled = example.boxes * SIDE / np.tile(example.size[::-1], 2)
    starts, ends = np.floor(scaled[:, :2]).astype(int), np.ceil(scaled[:, 2:]).astype(int)
    for (left, top), (right, bottom) in zip(starts, ends, strict=True):
        cells[top:bottom, left:right] = True
    return np.packbits(cells)


def _small(path: Path, upright: bool) -> np.ndarray:
    """A JPEG can be decoded at an eighth of its size, which is several times as fast."""
    with opened(path) as image:
        if image.format in ("JPEG", "MPO"):
            image.draft("RGB", (4 * SIDE, 4 * SIDE))
            return np.asarray((PIL.ImageOps.exif_transpose(image) if upright else image).convert("RGB"))
    return decode(path, upright)


@cache
def _directions(length: int) -> NDArray[np.float32]:
    """From a hash, since NumPy may change what a seed gives."""
    random_bytes = np.frombuffer(hashlib.shake_256(b"look").digest(BITS * length), np.uint8)
    return random_bytes.reshape(BITS, length).astype(np.float32) - 127.5

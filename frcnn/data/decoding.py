"""Decoding each image of a split once: to find damaged files, and to record what each holds."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from frcnn.data.annotations import refuse_images
from frcnn.data.bit_depth import common_range, robust_range, scale_of, to_8_bits
from frcnn.data.files import read_bytes
from frcnn.data.images import MAX_BYTES, check_size, decode
from frcnn.data.near_copies import THUMBNAIL_SIDE
from frcnn.data.records import Example, Identity, PixelRange, Split
from frcnn.errors import InputError
from frcnn.machine.threads import map_on_threads
from frcnn.settings.data import DataSettings

_REDUCED = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4}


def identified(split: Split, known: Sequence[Example] = ()) -> Split:
    """The split with each file's identity, or an error that lists the files that do not decode.

    A file with the bytes of a `known` example is not decoded again.
    """
    identities = {(example.digest, example.upright): example.identity for example in known}

    def identify(example: Example) -> Example | str:
        if example.identity or not isinstance(example.source, Path):
            return example
        try:
            contents = read_bytes(example.source, MAX_BYTES)
            digest = hashlib.sha256(contents).digest()
            identity = identities.get((digest, example.upright)) or _identity(example, contents, digest)
        except InputError as error:
            return f"image {example.id!r}: {error}"
        return replace(example, identity=identity)

    found = map_on_threads(identify, split.examples, "Decoding")
    refuse_images(split.name, [problem for problem in found if isinstance(problem, str)], len(found))
    return replace(split, examples=[each for each in found if isinstance(each, Example)])


def with_pixel_range(settings: DataSettings, split: Split) -> DataSettings:
    """The settings with the range of the split's 16-bit images, if it has any and no scale is stated."""
    ranges = _ranges(split)
    if ranges and scale_of(settings.bit_depth, settings.pixel_range) is None:
        return replace(settings, pixel_range=common_range(ranges))
    return settings


def scaled(split: Split, settings: DataSettings) -> Split:
    """The split with the settings' one scale for all its 16-bit images."""
    scale, ranges = scale_of(settings.bit_depth, settings.pixel_range), _ranges(split)
    if scale is None:
        return split
    split = replace(split, examples=[replace(example, scale=scale) for example in split.examples])
    if not ranges or not isinstance(scale, tuple):
        return split
    black, white = scale
    setting = "data.bit_depth" if settings.bit_depth else "data.pixel_range"
    note = f"In the 16-bit images of '{split.name}', {black:,} is black and {white:,} is white ({setting})"
    beyond = sum(low < black or high > white for low, high in ranges)
    return split.noting(f"{note}; {beyond:,} of {len(ranges):,} go beyond that" if beyond else note)


def _ranges(split: Split) -> list[PixelRange]:
    identities = (example.identity for example in split.examples)
    return [identity.value_range for identity in identities if identity and identity.value_range]


def _identity(example: Example, contents: bytes, digest: bytes) -> Identity:
    grey, value_range = _reduced_jpeg(example, contents), None
    if grey is None:
        image = decode(Path(str(example.source)), example.upright)
        check_size(example, image)
        if image.dtype == np.uint16:
            value_range = robust_range(image)
            image = to_8_bits(image, common_range([value_range]))
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return Identity(digest, np.asarray(thumbnail, np.uint8), value_range)


def _reduced_jpeg(example: Example, contents: bytes) -> np.ndarray | None:
    """A sound JPEG in grey, at a fraction of its size, which is several times as fast. Otherwise None."""
    factor = next((factor for factor in _REDUCED if min(example.size) >= 1.5 * THUMBNAIL_SIDE * factor), None)
    if factor is None or not contents.startswith(b"\xff\xd8"):
        return None
    flags = _REDUCED[factor] | (0 if example.upright else cv2.IMREAD_IGNORE_ORIENTATION)
    grey = cv2.imdecode(np.frombuffer(contents, np.uint8), flags)
    expected = tuple(math.ceil(side / factor) for side in example.size)
    return grey if grey is not None and grey.shape == expected else None

"""Image files: OpenCV decodes them, and Pillow reads their size without decoding."""

import struct
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import Base as Tag

from frcnn.data.files import read_bytes, walk
from frcnn.data.records import Example, Image
from frcnn.errors import InputError

SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".bmp",
        ".tif",
        ".tiff",
        ".webp",
        ".gif",
        ".jp2",
        ".ppm",
        ".pgm",
    }
)
MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
MAX_BYTES = 2**31 - 1  # what OpenCV can decode from memory

# Pillow refuses twice its setting, and warns from the setting up. Neither can be chosen per call.
PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.filterwarnings("ignore", category=PIL.Image.DecompressionBombWarning)


class Header(NamedTuple):
    """An image's (height, width), with and without its EXIF rotation."""

    upright: tuple[int, int]
    stored: tuple[int, int]


def read_header(path: Path) -> Header:
    """The size of an image, at the cost of reading its first few kilobytes."""
    try:
        with PIL.Image.open(path) as image:
            width, height = image.size
            # Not `image.getexif()`, which decodes a PNG to look behind its pixels.
            sideways = _is_sideways(image.info.get("exif", b""))
    except PIL.Image.DecompressionBombError:
        raise InputError(f"{path}: the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except PIL.UnidentifiedImageError:
        cause = "not an image in a known format, or truncated" if path.stat().st_size else "the file is empty"
        raise InputError(f"{path}: {cause}") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or f"the image is truncated or damaged ({error})"
        raise InputError(f"{path}: {cause}") from None
    return Header((width, height) if sideways else (height, width), (height, width))


def _is_sideways(block: bytes) -> bool:
    exif = PIL.Image.Exif()
    try:
        exif.load(block)
    except (SyntaxError, struct.error):  # viewers and OpenCV show such an image as it is stored
        return False
    return exif.get(Tag.Orientation) in (5, 6, 7, 8)


def read_image(path: Path | str, *, upright: bool = True) -> Image:
    """An image file as 8-bit RGB, turned as its EXIF data says unless `upright` is False."""
    path = Path(path)
    read_header(path)  # refuses too many pixels before any memory is spent on them
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    # Not `imread`, which fills the missing part of a truncated JPEG with grey.
    image = cv2.imdecode(np.frombuffer(read_bytes(path, MAX_BYTES), np.uint8), flags)
    if image is None:
        raise InputError(f"{path}: the image is truncated or damaged, or in a format that OpenCV lacks")
    if image.dtype == np.uint16:
        # Cameras store 10, 12 or 14 bits in 16, and the top byte of those is nearly black.
        brightest = int(image.max())
        bits = next(bits for bits in (8, 10, 12, 14, 16) if brightest < 1 << bits)
        image = np.right_shift(image, bits - 8)
    elif image.dtype != np.uint8:
        raise InputError(
            f"{path}: its pixels are {image.dtype}, of no known range; save it with 8 or 16 bits"
        )
    return image.astype(np.uint8, copy=False)


def pixels(example: Example) -> Image:
    """The image of an example, always of `example.size`."""
    if not isinstance(example.source, Path):
        return example.source
    image = read_image(example.source, upright=example.upright)
    if image.shape[:2] != example.size:
        raise InputError(
            f"{example.source}: decodes to {dimensions(image.shape[:2])}, "
            f"but its header gave {dimensions(example.size)} when the dataset was read"
        )
    return image


def dimensions(size: tuple[int, ...]) -> str:
    """A (height, width) as people write it, width first."""
    return f"{size[1]} x {size[0]}"


def find_images(paths: Iterable[Path | str]) -> list[Path]:
    """The given files, and the images under the given folders by name, each once."""
    found: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        inside = list(walk(path, SUFFIXES)) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path}: no images in this folder (looked for {' '.join(sorted(SUFFIXES))})")
        found += inside
    return list(dict.fromkeys(found))

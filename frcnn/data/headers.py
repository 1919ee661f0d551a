"""What an image file says of itself. Pillow reads that without decoding it."""

import base64
import io
import json
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import PIL.Image
from PIL.ExifTags import Base as Tag

from frcnn.data.files import MAX_FILE_BYTES, read_bytes
from frcnn.errors import InputError

MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million

# Pillow refuses twice its setting, and warns from the setting up. Neither can be chosen per call.
PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.filterwarnings("ignore", category=PIL.Image.DecompressionBombWarning)

_LATE_EXIF = re.compile(rb"eXIf(?=II\*\0|MM\0\*)")


class Header(NamedTuple):
    """An image's (height, width), with and without its EXIF rotation."""

    upright: tuple[int, int]
    stored: tuple[int, int]
    kind: str | None  # Pillow's name for the format
    orientation: int  # as EXIF numbers them
    has_alpha: bool
    has_more: bool  # frames or pages


def read_header(path: Path) -> Header:
    """An image's header, at the cost of reading a few kilobytes."""
    with opened(path) as image:
        return header_of(image, path)


def header_of(image: PIL.Image.Image, path: Path) -> Header:
    orientation, upright, stored = _orientation(image, path), image.size[::-1], image.size[::-1]
    if orientation >= 5 and image.format == "TIFF":  # of which alone Pillow gives the size after turning
        stored = image.size
    elif orientation >= 5:
        upright = image.size
    has_alpha = image.has_transparency_data and not image.mode.startswith("I")
    # A phone's JPEG holds a preview or a depth map as its second picture.
    has_more = image.format != "MPO" and getattr(image, "is_animated", False)
    return Header(upright, stored, image.format, orientation, has_alpha, has_more)


@contextmanager
def opened(path: Path) -> Iterator[PIL.Image.Image]:
    """What Pillow raises inside the block is put in the user's terms too."""
    source = io.BytesIO(embedded_image(path)) if holds_its_image(path) else path
    with in_users_terms(path), PIL.Image.open(source) as image:
        yield image


@contextmanager
def in_users_terms(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PIL.Image.DecompressionBombError:
        raise InputError(f"{path}: the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except PIL.UnidentifiedImageError:
        cause = "not an image in a known format, or truncated" if path.stat().st_size else "the file is empty"
        raise InputError(f"{path}: {cause}") from None
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError, struct.error) as error:
        cause = getattr(error, "strerror", None) or f"the image is truncated or damaged ({error})"
        raise InputError(f"{path}: {cause}") from None


def holds_its_image(path: Path) -> bool:
    """LabelMe's JSON stands for the image that is saved inside it."""
    return path.name.lower().endswith(".json")


def embedded_image(path: Path) -> bytes:
    contents = read_bytes(path, MAX_FILE_BYTES)
    try:
        return base64.b64decode(json.loads(contents)["imageData"])
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path}: it has no image in base64 as its imageData") from None


def _orientation(image: PIL.Image.Image, path: Path) -> int:
    # Not always `image.getexif()`, which decodes a PNG to look behind its pixels.
    exif = image.getexif() if image.format == "TIFF" else PIL.Image.Exif()
    if image.format != "TIFF":
        with suppress(SyntaxError, struct.error):  # viewers show such an image as it is stored
            exif.load(image.info.get("exif") or (_exif_at_the_end(path) if image.format == "PNG" else b""))
    orientation = exif.get(Tag.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _exif_at_the_end(path: Path) -> bytes:
    """The EXIF at the end of a PNG, where ImageMagick puts it. It has at most 64 KiB."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 70_000, 0))
        tail = file.read()
    found = _LATE_EXIF.search(tail)
    return tail[found.end() :] if found else b""

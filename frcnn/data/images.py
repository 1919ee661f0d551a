"""Image files: OpenCV decodes them, and Pillow reads their size and orientation without decoding."""

import io
import struct
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from PIL.ExifTags import Base as Tag

from frcnn.data.files import read_bytes, sample_digest, walk
from frcnn.data.jpeg import decode_unended
from frcnn.data.records import Example, Image
from frcnn.errors import InputError

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif"}
    | {".gif", ".jp2", ".ppm", ".pgm"}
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
    kind: str | None  # Pillow's name for the format
    orientation: int  # as EXIF numbers them


def read_header(path: Path) -> Header:
    """The size of an image, at the cost of reading its first few kilobytes."""
    try:
        with PIL.Image.open(path) as image:
            (width, height), kind, orientation = image.size, image.format, _orientation(image)
    except PIL.Image.DecompressionBombError:
        raise InputError(f"{path}: the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except PIL.UnidentifiedImageError:
        cause = "not an image in a known format, or truncated" if path.stat().st_size else "the file is empty"
        raise InputError(f"{path}: {cause}") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or f"the image is truncated or damaged ({error})"
        raise InputError(f"{path}: {cause}") from None
    size, turned = (height, width), (width, height) if orientation >= 5 else (height, width)
    # Of a TIFF alone, Pillow gives the size after turning.
    return (
        Header(size, turned, kind, orientation) if kind == "TIFF" else Header(turned, size, kind, orientation)
    )


def _orientation(image: PIL.Image.Image) -> int:
    # Not always `image.getexif()`, which decodes a PNG to look behind its pixels.
    exif = image.getexif() if image.format == "TIFF" else PIL.Image.Exif()
    if image.format != "TIFF":
        with suppress(SyntaxError, struct.error):  # viewers and OpenCV show such an image as it is stored
            exif.load(image.info.get("exif", b""))
    orientation = exif.get(Tag.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def read_image(path: Path | str, *, upright: bool = True, bit_depth: int | None = None) -> Image:
    """An image file as 8-bit RGB, turned as its EXIF data says unless `upright` is False.

    Of 16-bit pixels, `bit_depth` bits are in use. Without it, that is guessed from this image alone.
    """
    image = decode(Path(path), upright)
    if image.dtype == np.uint16:
        image = np.minimum(image >> ((bit_depth or bits_in_use(image)) - 8), 255)
    return image.astype(np.uint8, copy=False)


def bits_in_use(image: np.ndarray) -> int:
    """Cameras store 10, 12 or 14 bits in 16, and the top byte of those is nearly black."""
    brightest = int(image.max())
    return next(bits for bits in (8, 10, 12, 14, 16) if brightest < 1 << bits)


def decode(path: Path, upright: bool = True) -> np.ndarray:
    """An image file as RGB, of 8 or 16 bits."""
    header = read_header(path)  # refuses too many pixels before any memory is spent on them
    contents = read_bytes(path, MAX_BYTES)
    needs_pillow = header.kind == "AVIF" or (header.kind == "WEBP" and header.orientation > 1)
    image = (_by_pillow if needs_pillow else _by_opencv)(contents, upright)
    if image is None:
        raise InputError(f"{path}: the image is truncated or damaged, or in a format that OpenCV lacks")
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"{path}: its pixels are {image.dtype}, of no known range; save it with 8 or 16 bits"
        )
    if header.kind == "TIFF" and not upright:  # OpenCV turns a TIFF whatever it is told
        return _as_stored(image, header.orientation)
    return image


def _by_opencv(contents: bytes, upright: bool) -> np.ndarray | None:
    # Not IMREAD_COLOR_RGB, which garbles 16-bit TIFFs up to OpenCV 5.0.
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)

    def attempt(data: bytes) -> np.ndarray | None:
        # Not `imread`, which fills the missing part of a truncated JPEG with grey.
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)

    image = attempt(contents)
    image = decode_unended(contents, attempt) if image is None else image
    if image is None or image.dtype not in (np.uint8, np.uint16):
        return image
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


def _by_pillow(contents: bytes, upright: bool) -> np.ndarray | None:
    """Only some builds of OpenCV decode AVIF, none turns it, and none before 4.13 turns WebP."""
    try:
        with PIL.Image.open(io.BytesIO(contents)) as image:
            return np.array((PIL.ImageOps.exif_transpose(image) if upright else image).convert("RGB"))
    except (OSError, SyntaxError, ValueError, RuntimeError):
        return None


def _as_stored(image: np.ndarray, orientation: int) -> np.ndarray:
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    image = image[::rows, ::columns]
    return np.ascontiguousarray(image.swapaxes(0, 1) if orientation >= 5 else image)


def pixels(example: Example) -> Image:
    """The image of an example, always of `example.size`."""
    if not isinstance(example.source, Path):
        return example.source
    image = read_image(example.source, upright=example.upright, bit_depth=example.bit_depth)
    if example.identity and sample_digest(example.source) != example.identity.sample:
        raise changed_since_read(example.source)
    check_size(example, image)
    return image


def changed_since_read(path: Path) -> InputError:
    return InputError(f"{path} has changed since the dataset was read. Put it back, or begin a new run")


def check_size(example: Example, image: np.ndarray) -> None:
    if image.shape[:2] != example.size:
        raise InputError(
            f"{example.source}: decodes to {dimensions(image.shape[:2])}, "
            f"but its header gave {dimensions(example.size)} when the dataset was read"
        )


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
            raise InputError(
                f"{path}: no images in this folder (looked for {' '.join(sorted(SUFFIXES))}). "
                "A video is given by its own name"
            )
        found += inside
    return list(dict.fromkeys(found))

"""Boxes drawn on images, and sheets of such images."""

import colorsys
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import ArrayLike, NDArray
from PIL import ImageDraw, ImageFont
from PIL.ExifTags import Base as Tag

from frcnn.detections import Detections
from frcnn.display.fonts import DEFAULT, stretches
from frcnn.errors import InputError

MIN_SIDE = 480  # a smaller image is enlarged first, or its captions would hide it
_CELL = 640  # the longer side of an image on a sheet
_SHEET_MARK = "frcnn sheet"
_GAP = 6
_TITLE_POINTS = 16
_DARK = (32, 32, 32)

Image = NDArray[np.uint8]  # (height, width, 3) RGB
Rectangle = tuple[float, float, float, float]
Piece = tuple[str, ImageFont.FreeTypeFont, float]  # some letters, a font that has them, and their width


def draw_boxes(image: Image, boxes: ArrayLike, captions: Sequence[str], labels: ArrayLike) -> Image:
    """A copy of an image with boxes (x1, y1, x2, y2), most important first, coloured by label.

    The copy has the image's size, or is enlarged until its longer side is MIN_SIDE.
    """
    canvas = _resized(image, max(*image.shape[:2], MIN_SIDE))
    size, scale = canvas.size, max(canvas.size) / max(image.shape[:2])
    draw = ImageDraw.Draw(canvas)
    points = max(12, round(min(max(size) / 45, min(size) / 4)))
    line = max(2, round(max(size) / 350))
    rim = max(1, line // 3)

    corners = np.clip(np.reshape(boxes, (-1, 4)) * scale, 0, np.tile(size, 2) - 1).tolist()
    colours = [_colour(int(label)) for label in np.ravel(labels)]
    for (x1, y1, x2, y2), colour in reversed(list(zip(corners, colours, strict=True))):
        x2, y2 = max(x1, x2), max(y1, y2)
        # A dark rim keeps a light line visible on a light image.
        draw.rectangle((x1 - rim, y1 - rim, x2 + rim, y2 + rim), outline=_DARK, width=rim)
        draw.rectangle((x1, y1, x2, y2), outline=colour, width=line)

    placed: list[Rectangle] = []
    ascent, descent = _font(DEFAULT, points).getmetrics()
    for box, caption, colour in zip(corners, captions, colours, strict=True):
        pieces = _pieces(caption, points)
        width = sum(length for _, _, length in pieces)
        if caption and (tag := _free_place(box, width + 2 * line, ascent + descent, size, placed)):
            placed.append(tag)
            draw.rectangle(tag, fill=colour)
            _write(draw, pieces, tag[0] + line, tag[1] + ascent, "black")
    return np.array(canvas)


def save_sheet(images: Sequence[Image], titles: Sequence[str], path: Path) -> None:
    """Save images as one picture, in a grid that is about square, each above its title."""
    if not images:
        raise ValueError("a sheet needs at least one image")
    per_row = math.ceil(math.sqrt(len(images)))
    cell = min(_CELL, max(max(image.shape[:2]) for image in images))
    tiles = [_titled(_resized(image, cell), title) for image, title in zip(images, titles, strict=True)]
    rows = [tiles[start : start + per_row] for start in range(0, len(tiles), per_row)]
    heights = [max(tile.height for tile in row) for row in rows]
    width = max(tile.width for tile in tiles)
    sheet = PIL.Image.new(
        "RGB", (per_row * (width + _GAP) + _GAP, sum(heights) + (len(rows) + 1) * _GAP), _DARK
    )
    top = _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, tile in enumerate(row):
            sheet.paste(
                tile,
                (
                    _GAP + column * (width + _GAP) + (width - tile.width) // 2,
                    top + (height - tile.height) // 2,
                ),
            )
        top += height + _GAP
    exif = PIL.Image.Exif()
    exif[Tag.Software] = _SHEET_MARK
    save_image(np.asarray(sheet), path, exif=exif.tobytes())


def is_sheet(path: Path) -> bool:
    """Whether `save_sheet` wrote this file, in a format that can hold its mark."""
    with suppress(OSError), PIL.Image.open(path) as image:
        return image.getexif().get(Tag.Software) == _SHEET_MARK
    return False


def draw_detections(image: Image, found: Detections, min_score: float) -> Image:
    rows = np.flatnonzero(found.scores >= min_score)
    captions = [f"{found.names[row]} {found.scores[row]:.2f}" for row in rows]
    return draw_boxes(image, found.boxes[rows], captions, found.labels[rows])


def save_image(image: Image, path: Path, exif: bytes = b"") -> None:
    """Save in the format that the extension names, making the folder if need be."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(image).save(path, quality=92, compress_level=1, exif=exif)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} cannot be written: {getattr(error, 'strerror', None) or error}") from None


def _resized(image: Image, longer_side: int) -> PIL.Image.Image:
    height, width = (max(round(side * longer_side / max(image.shape[:2])), 1) for side in image.shape[:2])
    return PIL.Image.fromarray(image).resize((width, height), PIL.Image.Resampling.BICUBIC)


def _titled(image: PIL.Image.Image, title: str) -> PIL.Image.Image:
    """The title is cut off at the image's width."""
    ascent, descent = _font(DEFAULT, _TITLE_POINTS).getmetrics()
    tile = PIL.Image.new("RGB", (image.width, image.height + ascent + descent), _DARK)
    tile.paste(image)
    _write(ImageDraw.Draw(tile), _pieces(title, _TITLE_POINTS), 0, image.height + ascent, "white")
    return tile


def _pieces(text: str, points: int) -> list[Piece]:
    in_fonts = [(piece, _font(path, points)) for piece, path in stretches(text)]
    return [(piece, font, font.getlength(piece)) for piece, font in in_fonts]


def _write(draw: ImageDraw.ImageDraw, pieces: list[Piece], x: float, baseline: float, colour: str) -> None:
    for piece, font, length in pieces:
        draw.text((x, baseline), piece, fill=colour, font=font, anchor="ls")
        x += length


def _free_place(
    box: Sequence[float], width: float, height: float, size: tuple[int, int], placed: Sequence[Rectangle]
) -> Rectangle | None:
    """Room for a caption at the top or bottom of its box. In a crowd there may be none."""
    left = max(min(box[0], size[0] - width), 0)
    inside = [box[1], box[3] - height] if box[3] - box[1] > 3 * height else []  # or it would hide the object
    for top in (box[1] - height, *inside, box[3]):
        right, bottom = left + width, top + height
        covers = any(left < x2 and x1 < right and top < y2 and y1 < bottom for x1, y1, x2, y2 in placed)
        if top >= 0 and bottom <= size[1] and not covers:
            return left, top, right, bottom
    return None


def _colour(label: int) -> tuple[int, ...]:
    # Steps of the golden angle keep neighbouring labels far apart. All are light enough for black text.
    return tuple(round(255 * value) for value in colorsys.hls_to_rgb((0.14 + 0.382 * label) % 1, 0.72, 1))


@cache
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)

"""CVAT's own XML, "CVAT for images": one file for a task, or for a project with its subsets."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from lxml import etree

from frcnn.data.annotations import ImageRecord, class_name
from frcnn.data.formats.draft import (
    Draft,
    Found,
    Shape,
    Source,
    around_turned,
    enclosing,
    from_corners,
    from_shapes,
    joined,
)
from frcnn.data.formats.parsing import MAX_TABLE_BYTES, head, number, read_xml, stated_size
from frcnn.errors import InputError


def recognises(path: Path) -> bool:
    return bool(re.search(rb"<annotations[\s>]", head(path)))


def subsets(path: Path) -> list[str]:
    """The splits that a project's file holds. A task's file has none."""
    return list(dict.fromkeys(filter(None, (image.get("subset") for image in _images(path)))))


def read(source: Source) -> Draft:
    path = source.annotations
    found: Found = defaultdict(list)
    images, shapes = [], []
    for element in _images(path):
        if source.part not in (None, element.get("subset")):
            continue
        where = f"{path}, line {element.sourceline}"
        name = element.get("name", "").strip()
        if not name:
            raise InputError(f"{where}: <image> has no name")
        sides = (number(element.get(side) or "0", f"{where}: {side}") for side in ("height", "width"))
        images.append(ImageRecord(name, name, stated_size(*sides)))
        shapes.append(_shapes(element, path, found))
    if twice := [name for name, count in Counter(image.id for image in images).items() if count > 1]:
        raise InputError(f"{path}: two images are called '{twice[0]}', so their boxes cannot be told apart")
    annotations = from_shapes(
        path, images, shapes, found, lambda image, record: f"shape {record + 1} of {image.file_name}"
    )
    return Draft(annotations, from_corners)


def _images(path: Path) -> list[etree._Element]:
    root = read_xml(path, MAX_TABLE_BYTES)
    if root.find("track") is not None:
        raise InputError(f"{path}: holds the tracks of a video. Export it from CVAT as 'CVAT for images'")
    if not (images := root.findall("image")):
        raise InputError(f"{path}: expected CVAT's <annotations> with an <image> for each image")
    return images


def _shapes(image: etree._Element, path: Path, found: Found) -> list[Shape]:
    shapes, groups, is_box = [], [], []
    for record, element in enumerate(image):
        where = f"{path}, line {element.sourceline}"
        box, name = _box(element, where), class_name(element.get("label", ""))
        if box is None:
            found["tags, points, lines and skeletons left out"].append(f"line {element.sourceline}")
            continue
        if not name:
            raise InputError(f"{where}: <{element.tag}> has no label")
        crowd = element.findtext("attribute[@name='is_crowd']", "").lower() == "true"
        shapes.append(Shape(name, box, record, crowd=crowd))
        group = element.get("group_id", "0")
        groups.append(None if group == "0" else group)
        is_box.append(element.tag not in ("polygon", "mask"))
    return joined(shapes, groups, is_box)


def _box(element: etree._Element, where: str) -> list[float] | None:
    """The upright box around a shape, if it has an area."""

    def numbers(*names: str) -> list[float]:
        return [number(element.get(name), f"{where}: {name}") for name in names]

    if element.tag == "polygon":
        points = [point.partition(",") for point in element.get("points", "").split(";")]
        return enclosing([[number(text, f"{where}: a point") for text in (x, y)] for x, _, y in points])
    if element.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    if element.tag == "cuboid":
        corners = ("tl", "bl", "tr", "br")
        return enclosing(
            [numbers(f"x{corner}{face}", f"y{corner}{face}") for corner in corners for face in "12"]
        )
    degrees = number(element.get("rotation") or "0", f"{where}: rotation")
    if element.tag == "box":
        return around_turned(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
    if element.tag == "ellipse":
        x, y, a, b = numbers("cx", "cy", "rx", "ry")
        return around_turned([x - a, y - b, x + a, y + b], degrees, ellipse=True)
    return None

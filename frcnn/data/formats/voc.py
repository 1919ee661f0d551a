"""Pascal VOC's XML, a file for each image, which LabelImg writes too."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from lxml import etree

from frcnn.data.annotations import Annotations, ImageRecord, class_name
from frcnn.data.files import FileFinder, abridged, walk
from frcnn.data.formats.draft import (
    Draft,
    Found,
    Shape,
    Source,
    around_turned,
    from_shapes,
    id_of,
    ordered_corners,
    with_boxes,
)
from frcnn.data.formats.lists import read_list
from frcnn.data.formats.parsing import head, number, read_xml, stated_size
from frcnn.errors import InputError

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def recognises(path: Path) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", head(path)))


def read(source: Source) -> Draft:
    """One XML file or a folder of them: all, or those of the list in ImageSets that `source.part` is."""
    path = source.annotations
    found: Found = defaultdict(list)
    if source.part is None:
        files = list(walk(path, {".xml"})) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: no annotation files in this folder")
    else:
        finder = FileFinder(path, {".xml"})
        located = {
            line: finder.find(f"{line}.xml") or finder.find(f"{line.rpartition('.')[0]}.xml")
            for line in read_list(Path(source.part), found)
        }
        files = [file for file in located.values() if file]
        if not files:  # the labels are withheld, as for VOC 2012's test set
            unlabelled = [ImageRecord(line, line, None) for line in located]
            withheld = from_shapes(Path(source.part), unlabelled, [], {}, _place)
            return Draft(replace(withheld, annotated=False, marks_difficult=True), _to_pixel_edges)
        if missing := [line for line, file in located.items() if file is None]:
            raise InputError(f"{source.part}: no XML file in {path} for {abridged(missing)}")

    images, shapes = zip(*(_image(file, id_of(file, source)) for file in files), strict=True)
    return Draft(
        replace(
            from_shapes(path, images, shapes, found, _place), marks_difficult=True, gathered=not source.part
        ),
        _to_pixel_edges,
        named_after_images=True,
        unlabelled=None if source.part else "images without an XML file",
    )


def _place(image: ImageRecord, record: int) -> str:
    return f"object {record + 1} of {image.id}.xml"


def _to_pixel_edges(annotations: Annotations) -> Annotations:
    """VOC counts pixels from 1 and includes both ends, so a box begins at xmin - 1 and ends at xmax."""
    annotations = ordered_corners(annotations)
    low, high = annotations.objects["bbox"][:, :2], annotations.objects["bbox"][:, 2:]
    from_zero = (low >= 0) & (low < 1)
    start = np.where(from_zero, 0, low - 1)
    annotations = annotations.repaired(
        "xmin or ymin below 1 read as the border", from_zero[:, 0] | from_zero[:, 1]
    )
    # xmin = xmax is a stray click, not an object one pixel wide.
    return with_boxes(annotations, start, np.where(high > low, high - start, 0))


def _image(path: Path, id_: str) -> tuple[ImageRecord, list[Shape]]:
    root = read_xml(path)
    if root.tag != "annotation":
        raise InputError(f"{path}: expected Pascal VOC's <annotation>, but the file holds <{root.tag}>")
    sides = (number(_text(root, tag) or "0", f"{path}: <{tag}>") for tag in ("size/height", "size/width"))
    # Only direct children are read: a <part>, such as a hand, has a name and a box of its own.
    objects = enumerate(root.findall("object"))
    shapes = [shape for record, element in objects for shape in _object(element, path, record)]
    return ImageRecord(id_, _text(root, "filename") or id_, stated_size(*sides)), shapes


def _object(element: etree._Element, path: Path, record: int) -> list[Shape]:
    where = f"{path}: object {record + 1}"
    names = list(
        dict.fromkeys(filter(None, (class_name(each.text or "") for each in element.iterchildren("name"))))
    )
    difficult = _text(element, "difficult")
    if not names:
        raise InputError(f"{where} has no <name>")
    if difficult.lower() not in _FLAGS:
        raise InputError(f"{where}: <difficult> is '{difficult}', not 0 or 1")
    # CVAT writes a box as it was before it was turned.
    turn = element.findtext("attributes/attribute[name='rotation']/value")
    degrees = number(turn or "0", f"{where}: rotation")
    boxes = [_box(child, degrees, where) for child in element.iterchildren("bndbox", "robndbox")]
    if not boxes:
        raise InputError(f"{where}: <bndbox> is missing")
    is_difficult = _FLAGS[difficult.lower()]
    if len(names) == 1:
        return [Shape(names[0], box, record, is_difficult) for box in boxes]
    return [Shape(name, box, record, is_difficult) for name, box in _paired(element, boxes, where)]


def _paired(element: etree._Element, boxes: list[list[float]], where: str) -> list[tuple[str, list[float]]]:
    """Each box with its name. Several names are ambiguous, unless names and boxes come in turn."""
    children = list(element.iterchildren("name", "bndbox", "robndbox"))
    names = [class_name(child.text or "") for child in children if child.tag == "name"]
    alternate = all((first.tag == "name") != (second.tag == "name") for first, second in pairwise(children))
    if len(names) != len(boxes) or not (alternate and all(names)):
        raise InputError(
            f"{where} has several <name>s ({abridged(names)}), so its class is not known. "
            "Keep one, or give each an <object> of its own"
        )
    return list(zip(names, boxes, strict=True))


def _box(element: etree._Element, degrees: float, where: str) -> list[float]:
    def numbers(*tags: str) -> list[float]:
        return [number(_text(element, tag), f"{where}: <{element.tag}/{tag}>") for tag in tags]

    if element.tag == "robndbox":  # roLabelImg's
        x, y, width, height, radians = numbers("cx", "cy", "w", "h", "angle")
        box, degrees = [x - width / 2, y - height / 2, x + width / 2, y + height / 2], math.degrees(radians)
    else:
        box = numbers("xmin", "ymin", "xmax", "ymax")
        if not degrees:
            return box
    # Both tools count from 0.
    x1, y1, x2, y2 = around_turned(box, degrees)
    return [x1 + 1, y1 + 1, x2, y2]


def _text(element: etree._Element, tag: str) -> str:
    return element.findtext(tag, "").strip()

"""The reader for Pascal VOC's XML files, which LabelImg writes too."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from frcnn.data.annotations import (
    Annotations,
    ImageRecord,
    class_name,
    looks_fractional,
    repairs_from,
    without_empty_boxes,
)
from frcnn.data.files import FileFinder, abridged, read_bytes, walk
from frcnn.data.records import OBJECT, Category
from frcnn.errors import InputError

MAX_BYTES = 64 << 20  # of one XML file or list of images; 2,000 objects take under 1 MiB

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class _Object(NamedTuple):
    name: str
    box: list[float]  # xmin, ymin, xmax, ymax
    difficult: bool


def read_voc(path: Path, image_list: Path | None = None) -> Annotations:
    """Read one XML file or a folder of them: all, or those that a list in ImageSets names."""
    found: dict[str, list[str]] = defaultdict(list)
    if image_list is None:
        files = list(walk(path, {".xml"})) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: no XML files in this folder")
    else:
        lines = _read_list(image_list, found)
        finder = FileFinder(path, {".xml"})
        located = {
            line: finder.find(f"{line}.xml") or finder.find(f"{line.rpartition('.')[0]}.xml")
            for line in lines
        }
        files = [file for file in located.values() if file]
        if not files:  # the labels are withheld, as for VOC 2012's test set
            unlabelled = [ImageRecord(line, line, None) for line in lines]
            return Annotations(image_list, unlabelled, (), np.zeros(0, OBJECT), annotated=False, pascal=True)
        if missing := [line for line, file in located.items() if file is None]:
            raise InputError(f"{image_list}: no XML file in {path} for {abridged(missing)}")

    folder = path if path.is_dir() else path.parent
    images, contents = zip(*(_read_xml(file, folder) for file in files), strict=True)
    names = sorted({item.name for items in contents for item in items})
    labels = {name: label for label, name in enumerate(names)}
    rows = [
        (image, labels[item.name], item.box, 0, False, item.difficult, number)
        for image, items in enumerate(contents)
        for number, item in enumerate(items)
    ]
    classes = tuple(Category(label + 1, name) for name, label in labels.items())
    return _to_pixel_edges(
        Annotations(path, images, classes, np.array(rows, OBJECT), repairs_from(found), pascal=True)
    )


def _to_pixel_edges(annotations: Annotations) -> Annotations:
    """VOC counts pixels from 1 and includes both ends, so a box begins at xmin - 1 and ends at xmax."""
    objects = annotations.objects
    stated = objects["bbox"].copy()
    if looks_fractional(stated):
        raise InputError(
            f"{annotations.path}: the boxes look like fractions from 0 to 1, not pixels. For example, "
            f"{annotations.describe(objects['image'][0], objects['record'][0])} is {stated[0].tolist()}."
        )
    low, high = stated[:, :2], stated[:, 2:]
    from_zero = (low >= 0) & (low < 1)
    start = np.where(from_zero, 0, low - 1)
    # xmin = xmax is a stray click, not an object one pixel wide.
    sides = np.where(high > low, high - start, 0)
    objects["bbox"], objects["area"] = np.concatenate([start, sides], axis=1), sides.prod(axis=1)
    return without_empty_boxes(
        annotations.repaired("xmin or ymin below 1 read as the border", from_zero[:, 0] | from_zero[:, 1])
    )


def _read_list(path: Path, found: dict[str, list[str]]) -> list[str]:
    try:
        text = read_bytes(path, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text: {error}") from None
    names: dict[str, None] = {}
    for name in filter(None, map(str.strip, text.splitlines())):
        if name in names:
            found["repeated images merged"].append(name)
        names[name] = None
    if not names:
        raise InputError(f"{path}: the list names no images")
    return list(names)


def _read_xml(path: Path, folder: Path) -> tuple[ImageRecord, list[_Object]]:
    contents = read_bytes(path, MAX_BYTES)
    try:
        root = ElementTree.fromstring(contents)
    except DefusedXmlException:
        raise InputError(f"{path}: declares XML entities, which are never expanded; write them out") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
    if root.tag != "annotation":
        raise InputError(f"{path}: expected Pascal VOC's <annotation>, but the file holds <{root.tag}>")
    height, width = (
        round(_number(root, f"size/{side}", str(path), default="0")) for side in ("height", "width")
    )
    id_ = path.relative_to(folder).with_suffix("").as_posix()
    image = ImageRecord(
        id_, _text(root, "filename") or id_, (height, width) if min(height, width) > 0 else None
    )
    # Only direct children are read: a <part>, such as a hand, has a name and a box of its own.
    return image, [
        _object(element, f"{path}: object {n}") for n, element in enumerate(root.findall("object"), 1)
    ]


def _object(element: Element, where: str) -> _Object:
    name, difficult = class_name(_text(element, "name")), _text(element, "difficult")
    if not name:
        raise InputError(f"{where} has no <name>")
    if difficult.lower() not in _FLAGS:
        raise InputError(f"{where}: <difficult> is '{difficult}', not 0 or 1")
    box = [_number(element, f"bndbox/{edge}", where) for edge in ("xmin", "ymin", "xmax", "ymax")]
    return _Object(name, box, _FLAGS[difficult.lower()])


def _text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _number(element: Element, tag: str, where: str, default: str = "") -> float:
    text = _text(element, tag) or default
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{where}: <{tag}> is " + (f"'{text}', not a number" if text else "missing"))
    return value

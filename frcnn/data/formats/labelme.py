"""LabelMe's JSON, a file for each image."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, FiniteFloat, TypeAdapter, with_config
from typing_extensions import TypedDict

from frcnn.data.annotations import ImageRecord, class_name
from frcnn.data.files import MAX_FILE_BYTES
from frcnn.data.formats.draft import (
    ANY_CLASS,
    Draft,
    Found,
    Shape,
    Source,
    enclosing,
    files_for_images,
    from_corners,
    from_shapes,
    id_of,
    joined,
)
from frcnn.data.formats.parsing import head, read_json, stated_size
from frcnn.errors import InputError

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


@with_config(ConfigDict(coerce_numbers_to_str=True))
class _Shape(TypedDict):
    label: str
    points: Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(min_length=1)]
    shape_type: NotRequired[str | None]
    group_id: NotRequired[str | None]


class _File(TypedDict):
    shapes: list[_Shape]
    imagePath: NotRequired[str | None]
    imageData: NotRequired[Any]
    imageHeight: NotRequired[FiniteFloat | None]
    imageWidth: NotRequired[FiniteFloat | None]


def recognises(path: Path) -> bool:
    start = head(path)
    return bool(re.search(rb'"(shapes|imageData)"\s*:', start)) and b'"images"' not in start


def read(source: Source) -> Draft:
    schema = TypeAdapter(_File)
    found: Found = defaultdict(list)
    images, shapes, embedded = [], [], {}
    for path in files_for_images(source, ".json", recognises):
        file = read_json(path, schema, "LabelMe's annotations, an object with 'shapes'", MAX_FILE_BYTES)
        id_ = id_of(path, source)
        if file.get("imageData"):
            embedded[id_] = path
        # imagePath leads from the JSON file, often through "..". The image is looked for by its name.
        name = (file.get("imagePath") or id_).replace("\\", "/").rpartition("../")[2]
        images.append(ImageRecord(id_, name, stated_size(file.get("imageHeight"), file.get("imageWidth"))))
        shapes.append(_shapes(file["shapes"], path, found))
    annotations = from_shapes(
        source.annotations,
        images,
        shapes,
        found,
        lambda image, record: f"shapes[{record}] of {image.id}.json",
    )
    return Draft(
        replace(annotations, gathered=True),
        from_corners,
        spare_files=embedded,
        named_after_images=True,
        unlabelled="images without a JSON file",
    )


def _shapes(rows: list[_Shape], path: Path, found: Found) -> list[Shape]:
    shapes, groups, is_box = [], [], []
    for record, row in enumerate(rows):
        name, kind, points = class_name(row["label"]), row.get("shape_type") or "polygon", row["points"]
        if not name:
            raise InputError(f"{path}: shapes[{record}].label is empty")
        if kind in _WITHOUT_AREA or name == "_background_":
            found["points, lines and _background_ regions left out"].append(
                f"shapes[{record}] of {path.name}"
            )
            continue
        if kind == "circle":  # its centre, and a point on it
            (x, y), radius = points[0], math.dist(points[0], points[-1])
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        box = enclosing(points)
        if kind == "mask":  # its first pixel and its last
            box = [box[0], box[1], box[2] + 1, box[3] + 1]
        is_ignored = name == "__ignore__"
        shapes.append(Shape(ANY_CLASS if is_ignored else name, box, record, crowd=is_ignored))
        groups.append(None if is_ignored else row.get("group_id"))
        is_box.append(kind not in ("polygon", "mask"))
    return joined(shapes, groups, is_box)

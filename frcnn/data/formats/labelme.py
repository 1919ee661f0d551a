"""LabelMe's JSON, a file for each image."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, NotRequired

from pydantic import ConfigDict, Field, FiniteFloat, TypeAdapter, with_config
from typing_extensions import TypedDict

from frcnn.data.annotations import ImageRecord, class_name
from frcnn.data.formats.draft import (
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
    imageHeight: NotRequired[FiniteFloat | None]
    imageWidth: NotRequired[FiniteFloat | None]


def recognises(path: Path) -> bool:
    start = head(path)
    return bool(re.search(rb'"(shapes|imageData)"\s*:', start)) and b'"images"' not in start


def read(source: Source) -> Draft:
    schema = TypeAdapter(_File)
    found: Found = defaultdict(list)
    images, shapes = [], []
    for path in files_for_images(source, ".json", recognises):
        file, id_ = (
            read_json(path, schema, "LabelMe's annotations, an object with 'shapes'"),
            id_of(path, source),
        )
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
    return Draft(annotations, from_corners, named_after_images=True, unlabelled="images without a JSON file")


def _shapes(rows: list[_Shape], path: Path, found: Found) -> list[Shape]:
    shapes, groups = [], []
    for record, row in enumerate(rows):
        name, kind, points = class_name(row["label"]), row.get("shape_type") or "polygon", row["points"]
        if not name:
            raise InputError(f"{path}: shapes[{record}].label is empty")
        if kind in _WITHOUT_AREA or name == "__ignore__":
            found["points, lines and __ignore__ regions left out"].append(f"shapes[{record}] of {path.name}")
            continue
        if kind == "circle":  # its centre, and a point on it
            (x, y), radius = points[0], math.dist(points[0], points[-1])
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        shapes.append(Shape(name, enclosing(points), record))
        groups.append(row.get("group_id") if kind == "polygon" else None)
    return joined(shapes, groups)

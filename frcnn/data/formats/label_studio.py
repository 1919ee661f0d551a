"""Label Studio's own JSON, and its JSON-MIN: a list of tasks, with regions in percent of the image's size."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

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
)
from frcnn.data.formats.parsing import MAX_TABLE_BYTES, head, read_json, stated_size
from frcnn.data.images import SUFFIXES
from frcnn.errors import InputError

Record = dict[str, Any]

_LABELS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")


class _Region(BaseModel):
    """A rectangle is turned about its (x, y), which is a corner. An ellipse's is its centre."""

    original_width: FiniteFloat
    original_height: FiniteFloat
    x: FiniteFloat = math.nan
    y: FiniteFloat = math.nan
    width: FiniteFloat = math.nan
    height: FiniteFloat = math.nan
    radiusX: FiniteFloat = math.nan
    radiusY: FiniteFloat = math.nan
    rotation: FiniteFloat = 0
    points: list[tuple[FiniteFloat, FiniteFloat]] = []

    def box(self) -> list[float]:
        across, down = self.original_width / 100, self.original_height / 100
        if self.points:
            return enclosing([(x * across, y * down) for x, y in self.points])
        x, y = self.x * across, self.y * down
        if not math.isnan(self.radiusX):
            a, b = self.radiusX * across, self.radiusY * down
            return around_turned([x - a, y - b, x + a, y + b], self.rotation, ellipse=True)
        cos, sin = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        corners = [(a, b) for a in (0, self.width * across) for b in (0, self.height * down)]
        return enclosing([(x + a * cos - b * sin, y + a * sin + b * cos) for a, b in corners])


def recognises(path: Path) -> bool:
    start = head(path, 1 << 18)
    return start.lstrip().startswith(b"[") and bool(
        re.search(rb'"(original_width|from_name|annotator)"', start)
    )


def read(source: Source) -> Draft:
    path = source.annotations
    tasks = read_json(path, TypeAdapter(list[Record]), "Label Studio's list of tasks", MAX_TABLE_BYTES)
    found: Found = defaultdict(list)
    images: dict[str, ImageRecord] = {}
    shapes = []
    for position, task in enumerate(tasks):
        where = f"{path}: Label Studio's task {task.get('id', position)}"
        try:
            name, regions = _image_name(task.get("data", task), where), _regions(task, where)
            if regions is None:
                found["tasks that were skipped or not yet labelled left out"].append(name)
                continue
            if name in images:
                raise InputError(f"{where}: {name} is labelled more than once. Keep one of its annotations")
            on_image, size = _shapes(regions, where, found)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{where}: a region's {first['loc'][0]}: {first['msg']}") from None
        except (AttributeError, LookupError, TypeError) as error:
            raise InputError(f"{where} is not as Label Studio writes one ({error!r:.200})") from None
        images[name] = ImageRecord(name, name, size)
        shapes.append(on_image)
    if not images:
        raise InputError(f"{path}: none of Label Studio's tasks has been labelled")
    annotations = from_shapes(
        path, list(images.values()), shapes, found, lambda image, record: f"region {record + 1} of {image.id}"
    )
    return Draft(annotations, from_corners)


def _image_name(data: Record, where: str) -> str:
    """The one field that is an image's address, whatever the project called it."""
    names = []
    for value in data.values():
        if isinstance(value, str):
            address = urlsplit(value)
            name = parse_qs(address.query).get("d", [unquote(address.path)])[0]  # ?d= for local storage
            names += [name] if Path(name).suffix.lower() in SUFFIXES else []
    if len({Path(name).name for name in names}) != 1:
        raise InputError(f"{where} must name one image, and names {len(names)}")
    return max(names, key=len)


def _regions(task: Record, where: str) -> list[Record] | None:
    """Each with all that is said of it in one record. None if nobody has labelled the task."""
    if "data" not in task:  # JSON-MIN
        lists = [value for value in task.values() if isinstance(value, list)]
        regions = [row for rows in lists for row in rows if isinstance(row, dict) and "original_width" in row]
        return regions if regions or task.get("annotator") is not None else None
    done = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
    done = [each for each in done if each.get("ground_truth")] or done
    if len(done) > 1:
        raise InputError(
            f"{where} has {len(done)} annotations. Mark one as the ground truth, or keep only one"
        )
    if not done:
        return None
    # A shape and its label may be two results with one id.
    by_id: dict[object, Record] = {}
    for position, result in enumerate(done[0]["result"]):
        if "original_width" in result:
            by_id.setdefault(result.get("id", position), {}).update(result | result["value"])
    return list(by_id.values())


def _shapes(regions: list[Record], where: str, found: Found) -> tuple[list[Shape], tuple[int, int] | None]:
    shapes, size = [], None
    for record, row in enumerate(regions):
        if "rle" in row or "imageDataURL" in row:
            raise InputError(f"{where} has a brush's mask, which is not read. Export the project as COCO")
        region = _Region.model_validate(row)
        size, box = stated_size(region.original_height, region.original_width), region.box()
        if any(map(math.isnan, box)):
            if any(key in row for key in ("height", "rotation", "rectanglelabels")):
                raise InputError(f"{where}: region {record + 1} lacks its x, y, width or height")
            found["keypoints and choices left out"].append(
                f"region {record + 1} of {where.rpartition(': ')[2]}"
            )
            continue
        names = {class_name(name) for key in _LABELS for name in row.get(key) or ()} - {""}
        if len(names) != 1:
            raise InputError(f"{where}: region {record + 1} must have one label, and has {len(names)}")
        shapes.append(Shape(names.pop(), box, record))
    return shapes, size

"""COCO JSON, as the official files and labelling tools write it."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NotRequired

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, ConfigDict, Field, FiniteFloat, TypeAdapter, with_config
from typing_extensions import TypedDict

from frcnn.data.annotations import (
    IGNORED,
    TURNED,
    WRONG_ORDER,
    Annotations,
    Id,
    ImageRecord,
    class_name,
    repairs_from,
    without_empty_boxes,
    wrong_convention,
)
from frcnn.data.classes import without_placeholders
from frcnn.data.formats.draft import Draft, Found, Source, around_turned
from frcnn.data.formats.parsing import head, number, read_json, stated_size
from frcnn.data.records import OBJECT, Category, Objects
from frcnn.errors import InputError

Bbox = Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]
_SMALL = 1 << 20  # a larger JSON file is taken for COCO's unread, since "images" may come at its end


def _unwrapped(value: Any) -> Any:
    """pycocotools gives a list of areas, one for each piece of a mask, and scripts save it as it is."""
    is_list = isinstance(value, list) and all(isinstance(item, int | float) for item in value)
    return sum(value) if is_list else value


@with_config(ConfigDict(coerce_numbers_to_str=True))
class _Image(TypedDict):
    id: Id
    file_name: NotRequired[str]
    filename: NotRequired[str]
    width: NotRequired[FiniteFloat | None]
    height: NotRequired[FiniteFloat | None]
    coco_url: NotRequired[Any]
    neg_category_ids: NotRequired[list[Id]]
    not_exhaustive_category_ids: NotRequired[list[Id]]


@with_config(ConfigDict(coerce_numbers_to_str=True))
class _Category(TypedDict):
    id: Id
    name: str
    supercategory: NotRequired[Any]


class _Annotation(TypedDict):
    image_id: Id
    category_id: Id
    bbox: Bbox
    id: NotRequired[Id | None]
    area: NotRequired[Annotated[FiniteFloat | None, BeforeValidator(_unwrapped)]]
    iscrowd: NotRequired[bool | None]
    ignore: NotRequired[Any]
    attributes: NotRequired[Any]
    rotation: NotRequired[Any]
    angle: NotRequired[Any]


class _File(TypedDict):
    images: Annotated[list[_Image], Field(min_length=1, fail_fast=True)]
    categories: NotRequired[Annotated[list[_Category], Field(fail_fast=True)]]
    annotations: NotRequired[Annotated[list[_Annotation], Field(fail_fast=True)] | None]


class IdIndex:
    """A map from the user's ids to positions, whether an id is written 7, "7" or "007"."""

    def __init__(self, positions: Iterable[tuple[Id, int]]) -> None:
        self._exact = {str(id_): position for id_, position in positions}
        numbers = defaultdict(set)
        for text, position in self._exact.items():
            if text.isdecimal():
                numbers[text.lstrip("0")].add(position)
        self._numbers = {number: found.pop() for number, found in numbers.items() if len(found) == 1}

    def find(self, id_: Id) -> int | None:
        text = str(id_)
        position = self._exact.get(text)
        return self._numbers.get(text.lstrip("0")) if position is None and text.isdecimal() else position


class CocoFile(NamedTuple):
    """A COCO file, with what is needed to read a results file that refers to it."""

    annotations: Annotations
    image_index: IdIndex
    class_index: IdIndex
    parents: frozenset[str]  # the names that other categories give as their supercategory


def recognises(path: Path) -> bool:
    start = head(path, _SMALL)
    return b'"images"' in start or (start.lstrip().startswith(b"{") and path.stat().st_size > _SMALL)


def read(source: Source) -> Draft:
    file = read_coco(source.annotations)
    # The convention is checked again, once every image's size is known.
    return Draft(without_placeholders(file.annotations, file.parents), _check_convention)


def read_coco(path: Path, as_written: bool = False) -> CocoFile:
    """Read a COCO file, repairing its ids, missing fields and inverted or empty boxes, and nothing else.

    `as_written` leaves every box, area and category as pycocotools would take it.
    """
    file = read_json(path, TypeAdapter(_File), "COCO annotations, an object with 'images' and 'annotations'")
    found: Found = defaultdict(list)
    records, categories = file.get("annotations") or [], file.get("categories", [])
    images, image_index = _images(path, file["images"], found)
    used = {str(row["category_id"]) for row in records}
    classes, class_index = _classes(path, categories, used, found, as_written)
    objects, was_turned = _objects(path, records, images, image_index, class_index, found, as_written)
    annotations = Annotations(path, images, classes, objects, repairs_from(found), annotated=bool(records))
    _check_convention(annotations)
    _check_areas(annotations)
    _check_complete(annotations, file["images"], image_index, class_index)
    annotations.refuse_many(was_turned, "have a negative width or height", WRONG_ORDER)
    parents = frozenset(
        class_name(parent)
        for row in categories
        if isinstance(parent := row.get("supercategory"), str) and parent != row["name"]
    )
    usable = without_empty_boxes(annotations)  # which refuses a file that has many
    if as_written:
        is_empty = objects["bbox"][:, 2:].min(axis=1) <= 0
        usable = annotations.repaired("boxes without area scored as they are, as in pycocotools", is_empty)
    return CocoFile(usable, image_index, class_index, parents)


def _images(path: Path, rows: list[_Image], found: Found) -> tuple[list[ImageRecord], IdIndex]:
    images: dict[str, ImageRecord] = {}
    for position, row in enumerate(rows):
        size = stated_size(row.get("height"), row.get("width"))
        name = row.get("file_name", row.get("filename", str(row.get("coco_url") or row["id"])))
        image = ImageRecord(row["id"], name, size)
        first = images.setdefault(str(image.id), image)
        if first.file_name != image.file_name:
            raise InputError(
                f"{path}: images[{position}] repeats id {image.id!r}, so its annotations could belong to "
                f"'{first.file_name}' or to '{image.file_name}'. Give each image its own id."
            )
        if first is not image:
            found["repeated images merged"].append(f"images[{position}]")
        elif image.size is None:
            found["images without a stated size accepted"].append(image.file_name)
    return list(images.values()), IdIndex((id_, position) for position, id_ in enumerate(images))


def _classes(
    path: Path, rows: list[_Category], used: set[str], found: Found, as_written: bool
) -> tuple[tuple[Category, ...], IdIndex]:
    by_name: dict[str, Category] = {}
    names: dict[str, str] = {}
    by_id: dict[str, Category] = {}
    for position, row in enumerate(rows):
        category = Category(row["id"], class_name(row["name"]))
        if not category.name:
            raise InputError(f"{path}: categories[{position}].name is empty")
        if names.setdefault(str(category.id), category.name) != category.name:
            raise InputError(
                f"{path}: categories[{position}] repeats id {category.id!r}, which could mean "
                f"'{names[str(category.id)]}' or '{category.name}'. Give each category its own id."
            )
        by_id.setdefault(str(category.id), category)
        first = by_name.setdefault(category.name, category)
        if first is not category and not as_written:
            found["repeated categories merged by name"].append(f"'{category.name}' with id {category.id}")
            # Roboflow can name its unused parent after a real class. Detections must carry the real one's id.
            if str(first.id) not in used:
                by_name[category.name] = category
    if as_written:
        return tuple(by_id.values()), IdIndex((id_, label) for label, id_ in enumerate(by_id))
    labels = {name: label for label, name in enumerate(by_name)}
    return tuple(by_name.values()), IdIndex((id_, labels[name]) for id_, name in names.items())


def _objects(
    path: Path,
    rows: list[_Annotation],
    images: list[ImageRecord],
    image_index: IdIndex,
    class_index: IdIndex,
    found: Found,
    as_written: bool,
) -> tuple[Objects, NDArray[np.bool_]]:
    """The objects, and which of them were written from another corner."""
    objects, was_turned = [], np.zeros(len(rows), bool)
    ids: set[Id | None] = set()
    for position, row in enumerate(rows):
        where = f"annotations[{position}]"
        image, label = image_index.find(row["image_id"]), class_index.find(row["category_id"])
        if image is None:
            raise InputError(f"{path}: {where} has image_id {row['image_id']!r}, which is not in 'images'")
        if label is None:
            raise InputError(
                f"{path}: {where} has category_id {row['category_id']!r}, which is not in 'categories'"
            )
        if row["image_id"] != images[image].id:
            found["image ids matched between text and numbers"].append(where)
        id_, bbox, area, crowd = row.get("id"), row["bbox"], row.get("area"), row.get("iscrowd")
        if not id_ or isinstance(id_, str) or id_ in ids:
            found["annotation ids that are missing, 0, text or repeated renumbered"].append(where)
        ids.add(id_)
        turned = _the_right_way_round(bbox)
        was_turned[position] = turned != bbox
        if turned != bbox and not as_written:
            bbox = turned
            found[TURNED].append(where)
        if area is None or (area <= 0 and not as_written):  # some tools write 0 for want of a mask
            area = bbox[2] * bbox[3]
            if min(bbox[2:]) > 0:
                found["missing areas taken from the box"].append(where)
        if not as_written and ("attributes" in row or "rotation" in row or "angle" in row):
            bbox = _upright(bbox, area, row, f"{path}: {where}")
        if crowd is None:
            found["missing iscrowd taken as 0"].append(where)
        if (
            not (crowd or as_written)
            and "ignore" in row
            and str(row["ignore"]).lower() in ("1", "1.0", "true")
        ):
            crowd = True
            found[IGNORED].append(where)
        objects.append((image, label, bbox, area, bool(crowd), False, position))
    return np.array(objects, OBJECT), was_turned


def _upright(bbox: list[float], area: float, row: _Annotation, where: str) -> list[float]:
    """CVAT writes a box as it was before it was turned, but an ellipse as its mask, with the right box."""
    for key in ("rotation", "angle"):
        if row.get(key) not in (None, 0, "0", ""):
            raise InputError(f"{where} has a {key}, which COCO does not define. Export upright boxes")
    attributes = row.get("attributes")
    turn = attributes.get("rotation") if isinstance(attributes, dict) else None
    x, y, width, height = bbox
    if not turn or area < 0.9 * width * height:
        return bbox
    x1, y1, x2, y2 = around_turned([x, y, x + width, y + height], number(str(turn), f"{where}: rotation"))
    return [x1, y1, x2 - x1, y2 - y1]


def _the_right_way_round(bbox: list[float]) -> list[float]:
    """A box that was dragged from any corner, from its upper left one."""
    x, y, width, height = bbox
    if min(width, height) >= 0 or not (width and height):
        return bbox
    x, y, width, height = min(x, x + width), min(y, y + height), abs(width), abs(height)
    # A placeholder such as [-1, -1, -1, -1] is no box, and stays as it is to be dropped.
    return [x, y, width, height] if min(x + width, y + height) > 0 else bbox


def _check_convention(annotations: Annotations) -> Annotations:
    """Refuse a file whose boxes are in some other form. Converting them would be a guess."""
    objects = annotations.objects
    if problem := wrong_convention(objects["bbox"], annotations.sizes()[objects["image"]]):
        raise InputError(f"{annotations.path}: the boxes look like {problem}. {annotations.example(0)}")
    return annotations


def _check_complete(
    annotations: Annotations, rows: list[_Image], image_index: IdIndex, class_index: IdIndex
) -> None:
    """Look for federated labels.

    In LVIS, an image is labelled only for the classes that it has, or that it lists as absent.
    """
    if not any("neg_category_ids" in row or "not_exhaustive_category_ids" in row for row in rows):
        return
    present = defaultdict(set)
    for image, label in annotations.objects[["image", "label"]].tolist():
        present[image].add(label)
    for row in rows:
        known = present[image_index.find(row["id"])] | set(
            map(class_index.find, row.get("neg_category_ids", ()))
        )
        is_unknown = "neg_category_ids" in row and len(known - {None}) < len(annotations.classes)
        if is_unknown or row.get("not_exhaustive_category_ids"):
            raise InputError(
                f"{annotations.path}: its labels are incomplete, as LVIS's are. Image {row['id']!r} was "
                "not labelled for every class, so a right detection could count as wrong. Use LVIS's API; "
                "or if they are complete after all, remove neg_category_ids and not_exhaustive_category_ids"
            )


def _check_areas(annotations: Annotations) -> None:
    """Areas give corners away even where the boxes fit their images, or the images' sizes are unknown."""
    bbox, area = annotations.objects["bbox"], annotations.objects["area"]
    as_corners = np.isclose(area, (bbox[:, 2:] - bbox[:, :2]).prod(axis=1), rtol=1e-3)
    as_sides = np.isclose(area, bbox[:, 2:].prod(axis=1), rtol=1e-3)
    if as_corners.all() and (~as_sides).sum() >= 2:
        position = int(np.argmin(as_sides))
        raise InputError(
            f"{annotations.path}: the boxes look like corners (xyxy), not [x, y, width, height]: every area "
            f"fits that reading. For example, annotations[{position}] has bbox {bbox[position].tolist()} "
            f"and area {area[position]:g}."
        )

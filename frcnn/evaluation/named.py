"""Which image and class a detection in a results file is about.

Where it has a `file_name` or a `category_name`, as those of `frcnn detect` do, the name decides, since its
ids were made up without sight of the annotations. Each error is a sentence that ends before their path.
"""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from frcnn.data.annotations import class_name
from frcnn.data.classes import spelt_as
from frcnn.data.files import PathIndex
from frcnn.data.formats.coco import CocoFile, IdIndex
from frcnn.errors import InputError

Rows = Sequence[Mapping[str, Any]]


class FileNames:
    """Finds files by name, wherever they lay when each list was written."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._index = PathIndex(map(_parts, paths))

    def matches(self, path: str) -> list[int]:
        """The positions of the files of that name whose folders agree best."""
        return self._index.ending_in(self._index.closest(_parts(path)))


def images_named(rows: Rows, file: CocoFile) -> list[int]:
    matches = FileNames(image.file_name for image in file.annotations.images).matches
    has_names = any(image.file_name and image.file_name != str(image.id) for image in file.annotations.images)
    found = _positions(rows, "image_id", "file_name", file.image_index, matches if has_names else None)
    files: dict[int, Any] = {}
    for row, position in zip(rows, found, strict=True) if has_names else ():
        name = row.get("file_name")
        if name is not None and files.setdefault(position, name) != name:
            raise InputError(f"the file_names {files[position]!r} and {name!r} would be one image of")
    return found


def classes_named(rows: Rows, file: CocoFile) -> list[int]:
    names = [category.name for category in file.annotations.classes]

    def matches(name: str) -> list[int]:
        name = spelt_as(class_name(name), names)
        return [label for label, own in enumerate(names) if own == name]

    return _positions(rows, "category_id", "category_name", file.class_index, matches)


def _positions(
    rows: Rows, id_key: str, name_key: str, index: IdIndex, matches: Callable[[str], list[int]] | None
) -> list[int]:
    known: dict[tuple[Any, str | None], int] = {}
    positions = []
    for number, row in enumerate(rows):
        id_, name = row[id_key], row.get(name_key)
        key = id_, None if name is None else str(name)
        if key not in known:
            by_id = index.find(id_)
            if matches is None or name is None:
                candidates, said = [] if by_id is None else [by_id], f"{id_key} {id_!r}"
            else:
                candidates, said = matches(str(name)), f"{name_key} {name!r}"
            if not candidates:
                raise InputError(f"[{number}] has {said}, which is not in")
            if len(candidates) > 1 and (name_key == "file_name" or by_id not in candidates):
                raise InputError(f"[{number}] has {said}, which could be any of {len(candidates)} in")
            known[key] = by_id if by_id is not None and by_id in candidates else candidates[0]
        positions.append(known[key])
    return positions


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).replace("\\", "/").split("/")

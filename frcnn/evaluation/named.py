"""Which image and class a detection in a results file is about.

Where it has a `file_name` or a `category_name`, as those of `frcnn detect` do, the name decides, since its
ids were made up without sight of the annotations. Each error is a sentence that ends before their path.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from frcnn.data.annotations import class_name
from frcnn.data.formats.coco import CocoFile, IdIndex
from frcnn.errors import InputError

Rows = Sequence[Mapping[str, Any]]


class FileNames:
    """Finds files by name, wherever they lay when each list was written."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name = defaultdict(list)
        for position, parts in enumerate(map(_parts, paths)):
            self._by_name[parts[0]].append((position, parts))

    def matches(self, path: str) -> list[int]:
        """The positions of the files of that name whose folders agree best."""
        wanted = _parts(path)
        depths = {
            position: _common_start(wanted, parts) for position, parts in self._by_name.get(wanted[0], ())
        }
        best = max(depths.values(), default=0)
        return [position for position, depth in depths.items() if depth == best]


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
    def matches(name: str) -> list[int]:
        return [label for label, (_, own) in enumerate(file.annotations.classes) if own == class_name(name)]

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
    """From the file's name outwards."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").split("/")[::-1]


def _common_start(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(first), len(second)))

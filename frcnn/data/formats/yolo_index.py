"""The files that describe a YOLO dataset: Ultralytics' data.yaml, Darknet's obj.data, and lists of names."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from frcnn.data.annotations import class_name
from frcnn.data.formats.parsing import head, read_text
from frcnn.disk.yaml_files import MAX_BYTES, read_yaml
from frcnn.errors import InputError

SUFFIXES = (".yaml", ".yml", ".data")
_SPLITS = ("train", "val", "valid", "validation", "test")
_NAME_FILES = ("data.yaml", "dataset.yaml", "classes.txt", "*.names", "_darknet.labels")
_NULLS = ("", "~", "null", "Null", "NULL", "None")


class Index(NamedTuple):
    path: Path
    base: str  # the `path:` line, which is often that of another computer
    splits: dict[str, list[str]]  # each one's folders and lists of images, as written
    names: dict[int, str] | None
    has_keypoints: bool = False


def recognises(path: Path) -> bool:
    text = head(path, MAX_BYTES)
    return all(re.search(rb"\b(%s)\W?\s*[:=]" % keys, text) for keys in (b"train|val|test", b"names|nc"))


def read_index(path: Path) -> Index:
    if path.suffix.lower() == ".data":
        lines = (line.partition("#")[0].partition("=") for line in read_text(path).splitlines())
        tree: dict[str, Any] = {key.strip(): value.strip() for key, _, value in lines}
    else:
        tree = read_yaml(path, as_text=True)
    tree = {key: value for key, value in tree.items() if value and value not in _NULLS}
    splits = {name: _texts(tree[name], f"{path}: {name}") for name in _SPLITS if name in tree}
    base = _texts(tree.get("path", ""), f"{path}: path")[0]
    index = Index(path, base, splits, None, "kpt_shape" in tree)
    names = _names(index, tree.get("names"))
    count = tree.get("nc", tree.get("classes"))
    if names and isinstance(count, str) and count.isdecimal() and int(count) != len(names):
        raise InputError(f"{path}: says that there are {count} classes, and names {len(names)}")
    return index._replace(names=names)


def names_near(labels: Path) -> dict[int, str] | None:
    """The class names in a folder of labels, or in one of the two around it."""
    for folder in (labels, *labels.absolute().parents[:2]):
        for pattern in _NAME_FILES:
            for path in sorted(folder.glob(pattern)):
                if not path.name.startswith("."):
                    return read_index(path).names if path.suffix == ".yaml" else _names_in(path)
    return None


def find_entry(index: Index, entry: str) -> Path:
    """The file or folder that an index names, though the dataset may have moved since it was written."""
    folder, written = index.path.parent, PurePosixPath(entry.replace("\\", "/"))
    whole = PurePosixPath(index.base.replace("\\", "/")) / written
    stated = Path(os.path.normpath(folder / os.path.expanduser(whole)))  # noqa: PTH111 (Path's can raise)
    # The dataset's own folder comes before any other, or a copy would be read from its original.
    candidates = (
        [stated] if stated.absolute().is_relative_to(folder.absolute()) and ".." not in stated.parts else []
    )
    if not written.is_absolute():
        candidates.append(
            folder.joinpath(*(part for part in written.parts if part != ".."))
        )  # as in Roboflow's
    candidates += [stated, folder / written]
    tails = (whole.parts[start:] for start in range(1, len(whole.parts)))
    candidates += [folder.joinpath(*tail) for tail in tails if tail != ("images",) and ".." not in tail]
    for candidate in candidates:
        if os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            return candidate
    raise InputError(
        f"{index.path}: '{entry}' is neither at {stated} nor in {folder}. Correct or remove that line"
    )


def _texts(value: Any, what: str) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in values):
        raise InputError(f"{what} must be a text or a list of texts, not {value!r:.80}")
    return values


def _names(index: Index, value: Any) -> dict[int, str] | None:
    if value is None:
        return None
    if isinstance(value, str):
        return _names_in(find_entry(index, value))
    numbered = value if isinstance(value, dict) else {str(id_): name for id_, name in enumerate(value)}
    if not all(isinstance(id_, str) and id_.isdecimal() for id_ in numbered):
        raise InputError(f"{index.path}: names must be a list, or lines of the form `0: cat`")
    names = map(class_name, _texts(list(numbered.values()), f"{index.path}: names"))
    return dict(sorted(zip(map(int, numbered), names, strict=True)))


def _names_in(path: Path) -> dict[int, str]:
    names = [class_name(line) for line in read_text(path).rstrip().splitlines()]
    if not all(names):
        raise InputError(
            f"{path}, line {names.index('') + 1}: is blank, so the classes below it have no sure number"
        )
    return dict(enumerate(names))

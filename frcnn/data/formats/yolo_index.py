"""The files that describe a YOLO dataset: Ultralytics' data.yaml, Darknet's obj.data, and lists of names."""

import os
import re
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from frcnn.data.annotations import class_name
from frcnn.data.formats.parsing import head, read_text
from frcnn.data.split_names import is_usual
from frcnn.disk.yaml_files import MAX_BYTES, read_yaml
from frcnn.errors import InputError

SUFFIXES = (".yaml", ".yml", ".data")
_NOT_SPLITS = ("path", "names", "labels", "backup", "results", "download")
_LISTS_OF_NAMES = ("classes.txt", "*.names", "_darknet.labels")
_SOME_SPLIT = rb"\b(train|val|test)(ing|id|idation)?\W?\s*[:=]|(?m:^(?!names).*[:=].*\.txt)"
_NULLS = ("", "~", "null", "Null", "NULL", "None")


class Index(NamedTuple):
    path: Path
    base: str  # the `path:` line, which is often that of another computer
    splits: dict[str, list[str]]  # each one's folders and lists of images, as written
    names: dict[int, str] | None
    has_keypoints: bool = False
    stated_classes: int | None = None
    folders: tuple[Path, ...] = ()  # that of its list of names, if it has one


def recognises(path: Path) -> bool:
    text = head(path, MAX_BYTES)
    return all(re.search(pattern, text, re.I) for pattern in (_SOME_SPLIT, rb"\b(names|nc)\W?\s*[:=]"))


def read_index(path: Path) -> Index:
    if path.suffix.lower() == ".data":
        lines = (line.partition("#")[0].partition("=") for line in read_text(path).splitlines())
        tree: dict[str, Any] = {key.strip(): value.strip() for key, _, value in lines}
    else:
        tree = read_yaml(path, as_text=True)
    tree = {key: value for key, value in tree.items() if value and value not in _NULLS}
    splits = {name: _texts(tree[name], f"{path}: {name}") for name in tree if _is_split(name, tree[name])}
    base = _texts(tree.get("path", ""), f"{path}: path")[0]
    index = Index(path, base, splits, None, "kpt_shape" in tree)
    names = _names(index, tree.get("names"))
    count = tree.get("nc", tree.get("classes"))
    count = int(count) if isinstance(count, str) and count.isdecimal() and len(count) < 10 else None
    if names and count not in (None, len(names)):
        raise InputError(f"{path}: says that there are {count} classes, and names {len(names)}")
    folders = (find_entry(index, tree["names"]).parent,) if isinstance(tree.get("names"), str) else ()
    return index._replace(names=names, stated_classes=count, folders=folders)


def index_near(labels: Path) -> Index:
    """What a data.yaml in a folder of labels, or in one of the two around it, says of them."""
    for folder in (labels, *labels.absolute().parents[:2]):
        for path in (folder / "data.yaml", folder / "dataset.yaml"):
            if path.is_file():
                return read_index(path)
        if _list_in(_LISTS_OF_NAMES, folder):
            break
    return Index(labels, "", {}, None)


def class_lists(folders: Iterable[Path], top: Path, index: Index) -> dict[Path, dict[int, str] | None]:
    """The names for each folder of labels: the index's, or else those of the nearest list.

    LabelImg writes a list in each folder, in the order in which the classes came up there.
    """
    # Beside an index only LabelImg's list counts. Darknet's folder has those of other datasets.
    list_in, names_in = (
        cache(partial(_list_in, _LISTS_OF_NAMES[:1] if index.names else _LISTS_OF_NAMES)),
        cache(_names_in),
    )
    outermost = (
        top.absolute().parents[:2][-1:] if top.suffix.lower() not in SUFFIXES else [top.absolute().parent]
    )
    lists = {}
    for folder in sorted(folders):
        around = [folder.absolute(), *folder.absolute().parents]
        around = [each for each in around if any(map(each.is_relative_to, outermost))] or around[:1]
        lists[folder] = next(filter(None, map(list_in, around)), None)
    if index.names:
        _check_agreement(
            index, {path: dict(enumerate(filter(None, _lines(path)))) for path in set(lists.values()) if path}
        )
        return dict.fromkeys(lists, index.names)
    if any(lists.values()) and not all(lists.values()):
        bare = next(folder for folder, path in lists.items() if path is None)
        raise InputError(f"{bare} has no classes.txt, though other folders have. Put one there")
    return {folder: names_in(path) if path else None for folder, path in lists.items()}


def _check_agreement(index: Index, lists: dict[Path, dict[int, str]]) -> None:
    """An index may rename the classes. But labels may follow either of two lists that number them apart."""
    stated = index.names or {}
    numbers = {name: id_ for id_, name in stated.items()}
    seen: dict[int, tuple[str, Path]] = {}
    for path, names in sorted(lists.items()):
        for id_, name in names.items():
            other, where = seen.setdefault(id_, (name, path))
            if name in numbers and stated.get(id_) != name:
                problem = f"'{name}' is class {id_} in {path}, and {numbers[name]} in {index.path}"
            elif other != name:
                problem = f"Class {id_} is '{name}' in {path}, and '{other}' in {where}"
            else:
                continue
            raise InputError(
                f"{problem}. If each folder's labels follow its own list, remove the names from "
                f"{index.path.name}; if not, remove those lists"
            )


def _list_in(patterns: Iterable[str], folder: Path) -> Path | None:
    paths = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return next((path for path in paths if not path.name.startswith(".")), None)


def _is_split(key: object, value: object) -> bool:
    """CVAT gives a subset any name, and a list of its own."""
    is_list = isinstance(value, str) and value.lower().endswith(".txt")
    return isinstance(key, str) and (is_usual(key) or (is_list and key not in _NOT_SPLITS))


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
        # Roboflow's paths begin with a `..` too many.
        candidates.append(folder.joinpath(*(part for part in written.parts if part != "..")))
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


def _lines(path: Path) -> list[str]:
    return [class_name(line) for line in read_text(path).rstrip().splitlines()]


def _names_in(path: Path) -> dict[int, str]:
    names = _lines(path)
    if not all(names):
        raise InputError(
            f"{path}, line {names.index('') + 1}: is blank, so the classes below it have no sure number"
        )
    return dict(enumerate(names))

"""Finding a dataset's splits from its folder alone."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from frcnn.data.files import abridged
from frcnn.errors import InputError

UNSPLIT = "all"  # the name of a dataset's only part

_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
# Words in a JSON file's name that do not say which split it holds.
_FILLER = re.compile(
    r"(?<![a-z])(instances|image_info|annotations?|labels|coco|result|default)(?![a-z])", re.I
)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_OUR_OUTPUTS = ("log.jsonl", "detections.json")  # a run may be kept in the dataset's folder
_MOST_SPLITS = 100


class Source(NamedTuple):
    """Where one split lies."""

    annotations: Path  # a COCO JSON file, or a folder of VOC files
    images: Path  # a folder, searched with its subfolders
    image_list: Path | None = None  # VOC's list of the split's images


def find_splits(root: Path, *, required: bool = True) -> dict[str, Source]:
    """The splits under a folder, by the names that they have on disk."""
    if root.is_file():
        return {UNSPLIT: explicit_source(root)}
    if not root.is_dir():
        raise InputError(f"{root}: no such file or folder")
    splits = _search(root, depth=2)
    if required and not splits:
        raise InputError(
            f"{root}: found no annotations. Expected COCO JSON or Pascal VOC XML files in this folder, "
            "in annotations/, or in a folder for each split. For another layout, set "
            "data.train_annotations and data.train_images."
        )
    return splits


def explicit_source(annotations: Path, root: Path | None = None) -> Source:
    """A JSON file or a folder of XML files, with its images near it or under a `root` elsewhere."""
    if not annotations.exists():
        raise InputError(f"{annotations}: no such file or folder")
    folder = (annotations if annotations.is_dir() else annotations.parent).absolute()
    if root is None or folder.is_relative_to(root.absolute()):
        root = folder.parent if folder.name.lower() == "annotations" else folder
    return Source(annotations, _image_folder(root, _split_name(annotations)))


def match_split(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that `name` stands for: `val` also finds `Valid`, `val2017` and `pets_val`."""
    if name in names:
        return name
    for reading in (_canonical, _role):
        matches = [other for other in names if reading(other) == _canonical(name)]
        if len(matches) > 1:
            raise InputError(f"the split '{name}' could be any of {abridged(matches)}: name one in full")
        if matches:
            return matches[0]
    return None


def _role(name: str) -> str:
    """A split's name without its year, and without the dataset's name before it."""
    name = re.sub(r"_?\d{4}$", "", name)
    usual = [word for word in name.split("_") if _is_usual(word)]
    return _canonical(usual[0] if len(usual) == 1 and name.endswith(usual[0]) else name)


def _canonical(name: str) -> str:
    return _SPELLINGS.get(name.lower(), name.lower())


def _search(root: Path, depth: int) -> dict[str, Source]:
    annotations = _subfolder(root, "annotations")
    folders = [annotations, root] if annotations else [root]
    splits = _voc_splits(root, folders) | _coco_splits(root, folders)
    for folder in _subfolders(annotations) if annotations and not splits else []:
        if _files(folder, ".xml"):  # annotations/train/ beside images/train/
            splits[folder.name] = Source(folder, _image_folder(root, folder.name))
    if depth == 0:
        return splits

    # Once something is found, a folder by any other name is more likely a back-up than a split.
    children = [child for child in _subfolders(root) if _is_usual(child.name) or not splits]
    children = [child for child in children if _is_usual(child.name) or not _is_output(child)]
    nested = {child: found for child in children if (found := _search(child, depth - 1))}
    if len(nested) == 1 and not any(_is_usual(child.name) for child in nested):
        ((child, found),) = nested.items()  # a wrapper, such as VOCdevkit/VOC2007
        if list(found) == [UNSPLIT] and found[UNSPLIT].images == child:
            return {UNSPLIT: found[UNSPLIT]._replace(images=root)}  # or labels/, with the images beside it
        return found
    for child, found in nested.items():
        for name, source in found.items():
            alone = len(found) == 1 or name == UNSPLIT
            splits.setdefault(child.name if alone else f"{child.name}/{name}", source)
    return splits


def _is_output(folder: Path) -> bool:
    return any(entry.name in _OUR_OUTPUTS for entry in _entries(folder))


def _is_usual(name: str) -> bool:
    return _canonical(name) in _SPELLINGS.values()


def _coco_splits(root: Path, folders: list[Path]) -> dict[str, Source]:
    files = [
        file
        for folder in folders
        for file in _files(folder, ".json")
        if not file.name.startswith(_OTHER_TASKS)
    ]
    if len(files) > _MOST_SPLITS:  # a file for each image, as LabelMe writes, is not COCO
        return {}
    names = [_split_name(file) for file in files]
    splits = {}
    for name, file in zip(names, files, strict=True):
        # Of several files for one split none may win in silence, so each goes by its full name.
        key = name if names.count(name) == 1 else file.relative_to(root).as_posix()
        splits[key] = Source(file, _image_folder(root, name))
    return splits


def _voc_splits(root: Path, folders: list[Path]) -> dict[str, Source]:
    folder = next((folder for folder in folders if _files(folder, ".xml")), None)
    if folder is None:
        return {}
    source = Source(folder, _image_folder(root, UNSPLIT))
    image_sets = _subfolder(root, "imagesets")
    lists = _files(_subfolder(image_sets, "main") or image_sets, ".txt") if image_sets else []
    stems = {file.stem for file in lists}
    # Beside train.txt, VOC has a list for each class, such as cat_train.txt.
    lists = [file for file in lists if "_" not in file.stem or file.stem.rpartition("_")[2] not in stems]
    return {file.stem: source._replace(image_list=file) for file in lists} or {UNSPLIT: source}


def _split_name(annotations: Path) -> str:
    return _FILLER.sub("", annotations.stem).strip("_-. ") or UNSPLIT


def _image_folder(root: Path, split: str) -> Path:
    images = _subfolder(root, "jpegimages") or _subfolder(root, "images")
    name = split.replace("-dev", "")  # COCO keeps test-dev2017's images in test2017
    places = (_subfolder(parent, n) for n in (name, _role(name)) for parent in (root, images) if parent)
    return next(filter(None, places), images or root)


def _subfolder(folder: Path, name: str) -> Path | None:
    return next((child for child in _subfolders(folder) if _canonical(child.name) == _canonical(name)), None)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in _entries(folder) if entry.is_dir())


def _files(folder: Path, suffix: str) -> list[Path]:
    return sorted((Path(entry) for entry in _entries(folder) if entry.name.lower().endswith(suffix)), key=str)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    # Not `iterdir`, which costs a system call for each of what may be a hundred thousand images.
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    except PermissionError:  # lost+found, or someone else's folder
        return []

"""Finding a dataset's splits, and their format, from its folder alone."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from frcnn.data.files import abridged, walk, within_memory
from frcnn.data.formats import coco, cvat, label_studio, labelme, table, voc, yolo, yolo_index
from frcnn.data.formats.draft import Draft, Source
from frcnn.data.formats.other_kinds import files_seen, refuse_other_kinds
from frcnn.data.images import SUFFIXES
from frcnn.data.split_names import UNSPLIT, canonical, is_test_folder, is_usual, match_split, role
from frcnn.errors import InputError

Splits = dict[str, Source]
Reader = Callable[[Source], Draft]
Test = Callable[[Path], bool]

# Words in a file's name that do not say which split it holds.
_FILLER = re.compile(
    r"(?<![a-z])(instances|image_info|annotations?|labels|coco|result|default)(?![a-z])", re.I
)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_OUR_OUTPUTS = ("log.jsonl", "detections.json")  # a run may be kept in the dataset's folder
_MOST_SPLITS = 100


def find_splits(root: Path, *, required: bool = True) -> Splits:
    """The splits under a folder, by the names that they have on disk."""
    if root.is_file():
        if stands_for_dataset(root):  # an index that names no splits leaves them to the folders beside it
            return _in_index(root) or find_splits(root.parent, required=required)
        return _in_file(explicit_source(root), UNSPLIT)
    if not root.is_dir():
        raise InputError(f"{root}: no such file or folder")
    splits = _search(root, _coco_and_voc)
    # Datasets often keep a converted copy, so the order matters. If nothing is recognised, the readers of
    # COCO, VOC and CSV are left to say what is wrong with the files that are there.
    if not any(map(_is_coco_or_voc, splits.values())):
        others = (
            _indexed,
            partial(_one_file_each_split, cvat.read, ".xml", cvat.recognises),
            partial(_one_file_each_split, label_studio.read, ".json", label_studio.recognises),
            partial(_one_file_each_image, labelme.read, ".json", labelme.recognises),
            partial(_one_file_each_split, table.read, ".csv", table.recognises),
            partial(_one_file_each_image, yolo.read, ".txt", yolo.recognises),
        )
        splits = next(filter(None, (_search(root, look) for look in others)), splits)
        splits = splits or _search(root, partial(_one_file_each_split, table.read, ".csv", Path.is_file))
    if required and not splits:
        raise InputError(
            f"{root}: found no annotations. Expected COCO, Pascal VOC, YOLO, LabelMe, CVAT, Label Studio "
            "or CSV files in this folder, in annotations/, or in a folder for each split. For another "
            "layout, set data.train_annotations and data.train_images."
            + "".join(f"\n  {line}" for line in files_seen(root)[:10])
        )
    return _by_lists(root, splits)


def stands_for_dataset(path: Path) -> bool:
    """Whether a path is a dataset's folder or its index, rather than a file of annotations."""
    return not path.is_file() or path.suffix.lower() in yolo_index.SUFFIXES


def explicit_source(annotations: Path, root: Path | None = None, split: str | None = None) -> Source:
    """A file or a folder of files, with its images near it or under a `root` elsewhere.

    Of a file that holds several splits, `split` is taken.
    """
    if not annotations.exists():
        raise InputError(f"{annotations}: no such file or folder")
    folder = (annotations if annotations.is_dir() else annotations.parent).absolute()
    read = _reader(annotations)
    if root is None or folder.is_relative_to(root.absolute()):
        enclosed = folder.name.lower() == "annotations" or (read is yolo.read and folder.name == "labels")
        root = folder.parent if enclosed else folder
    source = Source(read, annotations, _image_folder(root, _split_name(annotations)))
    parts = _in_index(annotations) if read is yolo.read_indexed else _in_file(source, UNSPLIT)
    if split is None or UNSPLIT in parts:
        return source
    if (name := match_split(split, parts)) is None:
        raise InputError(f"{annotations} has no split '{split}'. It has: {abridged(sorted(parts))}.")
    return parts[name]


def _reader(path: Path) -> Reader:
    """The reader that suits the contents of a file, or of the files in a folder."""
    if path.is_dir():
        for suffix, module in ((".xml", voc), (".json", labelme), (".txt", yolo)):
            if any(map(module.recognises, walk(path, {suffix}))):
                return module.read
        return voc.read
    refuse_other_kinds(path)
    suffix = path.suffix.lower()
    if suffix in yolo_index.SUFFIXES:
        return yolo.read_indexed
    if suffix == ".xml":
        return cvat.read if cvat.recognises(path) else voc.read
    if suffix in (".csv", ".tsv") or (suffix == ".txt" and table.recognises(path)):
        return table.read
    if suffix == ".txt" and yolo.recognises(path):
        return yolo.read
    if label_studio.recognises(path):
        return label_studio.read
    return labelme.read if labelme.recognises(path) else coco.read


def _search(root: Path, look: Callable[[Path], Splits], depth: int = 2) -> Splits:
    """What `look` finds in a folder, and in the folders inside it."""
    splits = look(root)
    if depth == 0:
        return splits

    # Once something is found, a folder by any other name is more likely a back-up than a split.
    children = [child for child in _subfolders(root) if is_usual(child.name) or not splits]
    children = [child for child in children if is_usual(child.name) or not _is_output(child)]
    nested = {child: found for child in children if (found := _search(child, look, depth - 1))}
    if len(nested) == 1 and not any(is_usual(child.name) or is_test_folder(child.name) for child in nested):
        ((child, found),) = nested.items()  # a wrapper, such as VOCdevkit/VOC2007
        if list(found) == [UNSPLIT] and found[UNSPLIT].images == child:
            return {UNSPLIT: found[UNSPLIT]._replace(images=root)}  # or labels/, with the images beside it
        if all(one.images == child and not one.part for one in found.values()) and not any(
            walk(child, SUFFIXES)
        ):
            # data/train_labels.csv beside images/, as in TensorFlow's tutorials
            return {name: one._replace(images=_image_folder(root, name)) for name, one in found.items()}
        return found
    for child, found in nested.items():
        for name, source in found.items():
            alone = len(found) == 1 or name == UNSPLIT
            splits.setdefault(child.name if alone else f"{child.name}/{name}", source)
    return splits


def _is_output(folder: Path) -> bool:
    return any(entry.name in _OUR_OUTPUTS for entry in _entries(folder))


def _by_lists(root: Path, splits: Splits) -> Splits:
    """A dataset in one piece, divided by the train.txt, valid.txt and test.txt at its top."""
    if len(splits) != 1:
        return splits
    ((name, whole),) = splits.items()
    if whole.part is not None or is_usual(role(name)):
        return splits
    around = [path for path in (whole.annotations, *whole.annotations.parents) if path.is_relative_to(root)]
    for folder in filter(Path.is_dir, reversed(around)):
        named = {file.stem.removesuffix("_list"): file for file in _files(folder, ".txt")}
        if lists := {name: file for name, file in named.items() if is_usual(name) and file.stat().st_size}:
            rest = (
                {} if match_split("train", lists) else {"train": whole._replace(without=(*lists.values(),))}
            )
            return {UNSPLIT: whole} | rest | {name: whole._replace(only=file) for name, file in lists.items()}
    return splits


def _coco_and_voc(root: Path) -> Splits:
    annotations = _subfolder(root, "annotations")
    splits = _voc_splits(root) | _one_file_each_split(coco.read, ".json", _may_be_coco, root)
    for folder in _subfolders(annotations) if annotations and not splits else []:
        if _files(folder, ".xml"):  # annotations/train/ beside images/train/
            splits[folder.name] = Source(voc.read, folder, _image_folder(root, folder.name))
    return splits


def _may_be_coco(file: Path) -> bool:
    return not file.name.startswith(_OTHER_TASKS)


def _is_coco_or_voc(source: Source) -> bool:
    if source.read is coco.read:
        is_other = labelme.recognises(source.annotations) or label_studio.recognises(source.annotations)
        return coco.recognises(source.annotations) and not is_other
    return any(map(voc.recognises, _files(source.annotations, ".xml")))


def _voc_splits(root: Path) -> Splits:
    folder = next((folder for folder in _places(root) if _files(folder, ".xml")), None)
    if folder is None:
        return {}
    source = Source(voc.read, folder, _image_folder(root, UNSPLIT))
    image_sets = _subfolder(root, "imagesets")
    lists = _files(_subfolder(image_sets, "main") or image_sets, ".txt") if image_sets else []
    stems = {file.stem for file in lists}
    # Beside train.txt, VOC has a list for each class, such as cat_train.txt.
    lists = [file for file in lists if "_" not in file.stem or file.stem.rpartition("_")[2] not in stems]
    return {file.stem: source._replace(part=str(file)) for file in lists} or {UNSPLIT: source}


def _one_file_each_split(read: Reader, suffix: str, recognises: Test, root: Path) -> Splits:
    candidates = [file for folder in _places(root) for file in _files(folder, suffix)]
    if len(candidates) > _MOST_SPLITS:  # a file for each image
        return {}
    files = list(filter(recognises, candidates))
    if files:  # a damaged val.csv is then an error, and not a missing split
        files = [file for file in candidates if file in files or is_usual(_split_name(file))]
    # Beside other subsets, CVAT's `default` is one of them and not the whole.
    names = [
        "default" if len(files) > 1 and file.stem == "instances_default" else _split_name(file)
        for file in files
    ]
    splits: Splits = {}
    for name, file in zip(names, files, strict=True):
        # Of several files for one split none may win in silence, so each goes by its full name.
        key = name if names.count(name) == 1 else file.relative_to(root).as_posix()
        splits |= _in_file(Source(read, file, _image_folder(root, name)), key)
    return splits


def _in_file(source: Source, name: str) -> Splits:
    """The subsets of a CVAT project or a table, or else the whole file under this name."""
    subsets = []
    with within_memory(source.annotations):
        if source.read is cvat.read:
            subsets = cvat.subsets(source.annotations)
        elif source.read is table.read:
            subsets = table.subsets(source.annotations)
    parts = {part: source._replace(part=part, images=_image_folder(source.images, part)) for part in subsets}
    return parts if len(parts) > 1 or any(map(is_test_folder, parts)) else {name: source}


def _one_file_each_image(read: Reader, suffix: str, recognises: Test, root: Path) -> Splits:
    def holds_some(folder: Path) -> bool:
        return any(map(recognises, _files(folder, suffix)))

    for folder in filter(None, [_subfolder(root, "labels"), *_places(root)]):
        if holds_some(folder):
            return {UNSPLIT: Source(read, folder, _image_folder(root, UNSPLIT))}
        children = _subfolders(folder) if folder != root else []  # labels/train/ beside images/train/
        if any(is_usual(role(child.name)) for child in children) and any(map(holds_some, children)):
            return {child.name: Source(read, child, _image_folder(root, child.name)) for child in children}
        if any(map(holds_some, children)):
            return {UNSPLIT: Source(read, folder, _image_folder(root, UNSPLIT))}
    return {}


def _indexed(root: Path) -> Splits:
    files = list(filter(yolo_index.recognises, _files(root, yolo_index.SUFFIXES)))
    files = [file for file in files if file.stem in ("data", "dataset")] or files
    if len(files) > 1:
        raise InputError(
            f"{root} is described by {abridged([file.name for file in files])}: give one as the data"
        )
    return _in_index(files[0]) if files else {}


def _in_index(path: Path) -> Splits:
    return {
        name: Source(yolo.read_indexed, path, path.parent, name)
        for name in yolo_index.read_index(path).splits
    }


def _places(root: Path) -> list[Path]:
    return list(filter(None, [_subfolder(root, "annotations"), root]))


def _split_name(annotations: Path) -> str:
    return _FILLER.sub("", annotations.stem).strip("_-. ") or UNSPLIT


def _image_folder(root: Path, split: str) -> Path:
    images = _subfolder(root, "jpegimages") or _subfolder(root, "images")
    name = split.replace("-dev", "")  # COCO keeps test-dev2017's images in test2017
    places = (_subfolder(parent, n) for n in (name, role(name)) for parent in (root, images) if parent)
    return next(filter(None, places), images or root)


def _subfolder(folder: Path, name: str) -> Path | None:
    return next((child for child in _subfolders(folder) if canonical(child.name) == canonical(name)), None)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in _entries(folder) if entry.is_dir())


def _files(folder: Path, suffix: str | tuple[str, ...]) -> list[Path]:
    return sorted((Path(entry) for entry in _entries(folder) if entry.name.lower().endswith(suffix)), key=str)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    # Not `iterdir`, which costs a system call for each of what may be a hundred thousand images.
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    except PermissionError:  # lost+found, or someone else's folder
        return []

"""Finding each annotated image, and checking its size against its record."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from frcnn.data.annotations import Annotations, ImageFile, ImageRecord, refuse_images, repairs_from
from frcnn.data.files import FileFinder, walk
from frcnn.data.formats.draft import Draft, Found
from frcnn.data.images import SUFFIXES, dimensions, read_header
from frcnn.errors import InputError


def locate_images(draft: Draft, folder: Path) -> Annotations:
    """The annotations with each image's file and size, or an error that lists the bad images."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of images")
    annotations, finder = draft.annotations, FileFinder(folder, SUFFIXES)
    found: Found = defaultdict(list)
    owners: dict[Path, ImageRecord] = {}
    images, files, problems = [], [], []
    for row, record in enumerate(
        tqdm(annotations.images, "Finding images", leave=False, disable=None, delay=2)
    ):
        try:
            path = draft.files[row] if draft.files else _find(record, finder, draft.named_after_images)
            size, upright = _measure(path, record.size)
        except InputError as error:
            problems.append(f"image {record.id!r}: {error}")
            continue
        images.append(record._replace(size=size))
        files.append(ImageFile(path, upright))
        owner = owners.setdefault(path, record)
        if owner is not record and (draft.named_after_images or owner.file_name != record.file_name):
            problems.append(
                f"images {owner.id!r} ('{owner.file_name}') and {record.id!r} ('{record.file_name}') "
                f"both lead to {path}, so the file of one is missing"
            )
        elif owner is not record:
            found["files listed under several ids kept as separate images"].append(record.file_name)
        if record.file_name != record.id and not path.as_posix().endswith(record.file_name):
            found["images found under another name or folder"].append(f"'{record.file_name}' as {path.name}")
        if not upright:
            found["EXIF rotations ignored, since the annotated size is the unrotated one"].append(path.name)
    refuse_images(annotations.path, problems, len(annotations.images))
    if draft.unlabelled:
        # Such an image may be empty or just not labelled yet. To train on it as background would be a guess.
        labelled = {path.name for path in owners}
        others = [file.name for file in walk(folder, SUFFIXES) if file.name not in labelled]
        found[f"{draft.unlabelled} left out"] = others
    return replace(annotations, images=images, files=files, repairs=annotations.repairs + repairs_from(found))


def _find(record: ImageRecord, finder: FileFinder, by_id: bool) -> Path:
    path = None
    if (
        by_id
    ):  # the annotation file's name is the better guide: the name inside goes stale when a pair is renamed
        suffix = Path(record.file_name).suffix
        path = finder.find(f"{record.id}{suffix if suffix.lower() in SUFFIXES else ''}")
    path = path or finder.find(record.file_name)
    if path is None:
        raise InputError(f"'{record.file_name}' is missing from {finder.folder}")
    return path


def _measure(path: Path, stated: tuple[int, int] | None) -> tuple[tuple[int, int], bool]:
    """An image's size as it was annotated, and whether that is with its EXIF rotation."""
    header = read_header(path)
    if stated is None or stated == header.upright:
        return header.upright, True
    if stated == header.stored:
        return header.stored, False
    raise InputError(
        f"{path} is {dimensions(header.upright)} but is annotated as {dimensions(stated)}. "
        "If the image was resized or turned after labelling, its boxes no longer fit; "
        "if not, correct or remove the stated size"
    )

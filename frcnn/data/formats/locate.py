"""Finding each annotated image, and checking its size against its record."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from frcnn.data.annotations import Annotations, ImageFile, ImageRecord, refuse_images, repairs_from
from frcnn.data.files import FileFinder, walk
from frcnn.data.formats.draft import Draft, Found
from frcnn.data.headers import Header, read_header
from frcnn.data.images import SUFFIXES, dimensions
from frcnn.errors import InputError

_UPLOADED = re.compile(r"(?<![^/\\])[0-9a-f]{8}-(?=[^/\\]+$)")  # what Label Studio puts before a file's name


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
            path = draft.files[row] if draft.files else _find(record, finder, draft)
            header = read_header(path)
            upright = _is_upright(path, header, record.size)
        except InputError as error:
            problems.append(f"image {record.id!r}: {error}")
            continue
        images.append(record._replace(size=header.stored if upright is False else header.upright))
        files.append(ImageFile(path, upright, header.orientation > 1))
        owner = owners.setdefault(path, record)
        if owner is not record and (draft.named_after_images or owner.file_name != record.file_name):
            problems.append(
                f"images {owner.id!r} ('{owner.file_name}') and {record.id!r} ('{record.file_name}') "
                f"both lead to {path}, so the file of one is missing"
            )
        elif owner is not record:
            found["files listed under several ids kept as separate images"].append(record.file_name)
        if path == draft.spare_files.get(str(record.id)):
            found["images read from the imageData of their JSON files"].append(path.name)
        elif record.file_name != record.id and not path.as_posix().endswith(record.file_name):
            found["images found under another name or folder"].append(f"'{record.file_name}' as {path.name}")
        if upright is False:
            found["EXIF rotations ignored, since the annotated size is the unrotated one"].append(path.name)
        if header.has_more:
            found["later frames or pages of an image left out"].append(path.name)
    refuse_images(annotations.path, problems, len(annotations.images))
    if draft.unlabelled:
        # Such an image may be empty or just not labelled yet. To train on it as background would be a guess.
        others = [file.name for file in walk(folder, SUFFIXES) if file not in owners]
        found[f"{draft.unlabelled} left out"] = others
    return replace(annotations, images=images, files=files, repairs=annotations.repairs + repairs_from(found))


def _find(record: ImageRecord, finder: FileFinder, draft: Draft) -> Path:
    path = None
    # The annotation file's name is the better guide: the name inside goes stale when a pair is renamed.
    if draft.named_after_images:
        suffix = Path(record.file_name).suffix
        path = finder.find(f"{record.id}{suffix if suffix.lower() in SUFFIXES else ''}")
    path = path or finder.find(record.file_name) or draft.spare_files.get(str(record.id))
    original = _UPLOADED.sub("", record.file_name)
    path = path or finder.find(original) or finder.find_renamed(original)
    if path is None:
        raise InputError(f"'{record.file_name}' is missing from {finder.folder}")
    return path


def _is_upright(path: Path, header: Header, stated: tuple[int, int] | None) -> bool | None:
    """Whether an image was labelled with its EXIF rotation. None if its stated size cannot tell."""
    if stated is None or stated == header.upright == header.stored:
        return None
    if stated in (header.upright, header.stored):
        return stated == header.upright
    raise InputError(
        f"{path} is {dimensions(header.upright)} but is annotated as {dimensions(stated)}. "
        "If the image was resized or turned after labelling, its boxes no longer fit; "
        "if not, correct or remove the stated size"
    )

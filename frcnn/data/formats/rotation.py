"""Whether the labelling tool showed images with their EXIF rotation. It did so for all, or for none."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from frcnn.data.annotations import Annotations, ImageFile
from frcnn.data.headers import read_header
from frcnn.errors import InputError


def with_rotations_settled(
    annotations: Annotations, others: Callable[[], Iterable[ImageFile]]
) -> Annotations:
    """A size shows nothing of a half turn, a mirror or a square. Those go by the images whose size does.

    `others` are the files of the dataset's other splits.
    """
    images, files = list(annotations.images), list(annotations.files)
    unsure = [row for row, file in enumerate(files) if file.is_turned and file.upright is None]
    if not unsure or not annotations.states_sizes:
        return annotations
    evidence = _evidence(files) or _evidence(list(others()))
    if False not in evidence:
        return annotations
    if True in evidence:
        raise InputError(
            f"{annotations.path}: {evidence[True].path.name} was labelled with its EXIF rotation and "
            f"{evidence[False].path.name} without, so it is unknown how {files[unsure[0]].path.name} was. "
            "Save such images as they were labelled, without a rotation"
        )
    for row in unsure:
        files[row] = files[row]._replace(upright=False)
        images[row] = images[row]._replace(size=read_header(files[row].path).stored)
    return replace(annotations, images=images, files=files).noting(
        f"EXIF rotations ignored, as that of {evidence[False].path.name} was",
        [files[row].path.name for row in unsure],
    )


def _evidence(files: Sequence[ImageFile]) -> dict[bool, ImageFile]:
    return {file.upright: file for file in reversed(files) if file.upright is not None}

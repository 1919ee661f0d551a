"""Annotation formats, a file each. All give the same `Annotations`, and only this package tells them apart.

`layouts` finds a dataset's splits, each a `Source` that names its reader. The reader makes a `Draft` without
opening an image, `locate` finds the images, and the draft's boxes are then turned into pixels.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from frcnn.data.annotations import Annotations, ImageFile
from frcnn.data.files import within_memory
from frcnn.data.formats.draft import Source
from frcnn.data.formats.layouts import explicit_source, find_splits, stands_for_dataset
from frcnn.data.formats.lists import listed
from frcnn.data.formats.locate import locate_images
from frcnn.data.formats.rotation import with_rotations_settled
from frcnn.errors import InputError

__all__ = ["Source", "explicit_source", "find_splits", "read_file", "read_source", "stands_for_dataset"]


def read_source(source: Source, siblings: Callable[[], Iterable[Source]] = tuple) -> Annotations:
    """One split's annotations, with the file and the size of each image. `siblings` are the other splits."""

    def other_files() -> Iterator[ImageFile]:
        for other in siblings():
            with suppress(InputError):  # which is for the command that uses that split to report
                yield from locate_images(other.read(other), other.images).files

    with within_memory(source.annotations):
        draft = source.read(source)
        located = with_rotations_settled(locate_images(draft, source.images), other_files)
        annotations = listed(draft.to_pixels(located), source)
    return replace(annotations, folders=annotations.folders | _folders(source, located))


def _folders(source: Source, located: Annotations) -> set[Path]:
    """The folders of a split's annotation files, its lists of images and its images."""
    files = [source.annotations, *source.without, *filter(None, [source.only])]
    if source.part and Path(source.part).is_file():
        files.append(Path(source.part))
    below = {Path(parent) for parent, _, _ in os.walk(source.annotations)}
    of_images = {os.path.dirname(file.path) for file in located.files}  # noqa: PTH120 (Path's is slow)
    return {source.images, *below, *map(Path, of_images), *(file.parent for file in files if file.is_file())}


def read_file(path: Path) -> Annotations:
    """The annotations in one file. No image is looked for."""
    with within_memory(path):
        source = explicit_source(path)
        draft = source.read(source)
        return draft.to_pixels(draft.annotations)

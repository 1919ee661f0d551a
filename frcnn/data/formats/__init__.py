"""Annotation formats, a file each. All give the same `Annotations`, and only this package tells them apart.

`layouts` finds a dataset's splits, each a `Source` that names its reader. The reader makes a `Draft` without
opening an image, `locate` finds the images, and the draft's boxes are then turned into pixels.
"""

from pathlib import Path

from frcnn.data.annotations import Annotations
from frcnn.data.formats.draft import Source
from frcnn.data.formats.layouts import explicit_source, find_splits, stands_for_dataset
from frcnn.data.formats.lists import listed
from frcnn.data.formats.locate import locate_images

__all__ = ["Source", "explicit_source", "find_splits", "read_file", "read_source", "stands_for_dataset"]


def read_source(source: Source) -> Annotations:
    """One split's annotations, with the file and the size of each image."""
    draft = source.read(source)
    return listed(draft.to_pixels(locate_images(draft, source.images)), source)


def read_file(path: Path) -> Annotations:
    """The annotations in one file. No image is looked for."""
    source = explicit_source(path)
    draft = source.read(source)
    return draft.to_pixels(draft.annotations)

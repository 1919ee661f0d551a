"""Lists of images, one a line, such as train.txt."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from frcnn.data.annotations import Annotations, repairs_from
from frcnn.data.files import FileFinder, abridged
from frcnn.data.formats.draft import Found, Source
from frcnn.data.formats.parsing import read_text
from frcnn.data.images import SUFFIXES
from frcnn.errors import InputError

# An image's name may hold spaces, so it is its extension that shows where a second column begins.
_FIRST_COLUMN = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, SUFFIXES))}))[\s,;]|(.*)\.(?:xml|json|txt)$", re.I
)


def read_list(path: Path, found: Found) -> list[str]:
    """The lines of a list, each once."""
    names: dict[str, None] = {}
    for name in filter(None, map(str.strip, read_text(path).splitlines())):
        if name in names:
            found["repeated images merged"].append(name)
        names[name] = None
    if not names:
        raise InputError(f"{path}: the list names no images")
    return list(names)


def images_in_list(path: Path, finder: FileFinder, found: Found) -> list[Path]:
    """The files that a list names, as seen from the list or else wherever `finder` has them."""
    files = {}
    for line in read_list(path, found):
        column = _FIRST_COLUMN.match(line)
        name = (column[1] or column[2] if column else line).replace("\\", "/")
        beside = path.parent / name
        files[name] = beside if not name.startswith("/") and os.path.isfile(beside) else finder.find(name)  # noqa: PTH113
    if missing := [name for name, file in files.items() if file is None]:
        raise InputError(f"{path}: no image in {finder.folder} for {abridged(missing)}")
    return list(dict.fromkeys(filter(None, files.values())))


def listed(annotations: Annotations, source: Source) -> Annotations:
    """The annotations of the images that a source's lists choose."""
    if source.only is None and not source.without:
        return annotations
    found: Found = defaultdict(list)
    finder = FileFinder(source.images, SUFFIXES)
    lists = [source.only] if source.only else source.without
    named = {_spelling(file): file for path in lists for file in images_in_list(path, finder, found)}
    files = [_spelling(file.path) for file in annotations.files]
    keep = np.array([(file in named) == (source.only is not None) for file in files])
    if not keep.any():
        raise InputError(f"{lists[0]} leaves none of the images of {annotations.path} in this split")
    if source.only:
        unknown = named.keys() - set(files)
        found["listed images without annotations left out"] = sorted(named[file].name for file in unknown)
    return replace(
        annotations.of_images(keep), repairs=annotations.repairs + repairs_from(found), gathered=False
    )


def _spelling(path: Path) -> str:
    return os.path.normpath(path.absolute())

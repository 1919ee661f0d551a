"""The parts of a dataset that training leaves alone, none of which goes unmentioned."""

import os
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from frcnn.data.annotations import Annotations
from frcnn.data.formats import Source
from frcnn.data.sources import NamedSource
from frcnn.data.split_names import UNSPLIT, is_test_folder, role


def in_test_folders(annotations: Annotations, named: NamedSource) -> NDArray[np.bool_]:
    """The images of a training split that lie in a test folder inside it, unless a list asks for them."""
    folders = [file.path.parent for file in annotations.files]
    if role(named.name) == "train" and not annotations.gathered:
        return np.zeros(len(folders), bool)
    top = os.path.commonpath([os.path.normpath(folder.absolute()) for folder in set(folders)])
    is_test = cache(lambda folder: any(map(is_test_folder, Path(os.path.relpath(folder, top)).parts)))
    return np.array(list(map(is_test, folders)), bool)


def unused_parts(root: Path, splits: Mapping[str, Source], used: Collection[Source]) -> list[str]:
    """Notes on the splits other than those `used`, and on a test folder that has no annotations."""
    files = {source.annotations for source in used}
    read = {(source.annotations, source.part, source.only) for source in used}
    others = [
        name
        for name, source in sorted(splits.items())
        if (source.annotations, source.part, source.only) not in read
        and not (name == UNSPLIT and source.annotations in files)
    ]
    notes = [f"Not trained on or scored: {', '.join(others)}. --split names one."] if others else []
    if not any(is_test_folder(role(name)) for name in splits) and root.is_dir():
        folders = [path for pattern in ("*/", "[iI]mages/*/") for path in sorted(root.glob(pattern))]
        for folder in folders:
            if is_test_folder(folder.name) and folder not in {source.images for source in used}:
                notes.append(
                    f"{folder.relative_to(root)}/ is taken for test images, and is not a split of its own"
                )
    return notes

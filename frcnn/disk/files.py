"""Writing so that a crash or a full disk leaves the old file whole, and no half of a new one."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Around writing to an open file, whose errors would not say which it is."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with naming(path):
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def creating(folder: Path) -> Iterator[Path]:
    """A hidden folder whose contents move to `folder`, which is absent or empty, once all are there."""
    # An existing folder is filled and not replaced, since it may be a mount point or the working directory.
    exists = folder.is_dir()
    partial = folder / ".partial" if exists else folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # what a kill left
    partial.mkdir(parents=True)
    try:
        yield partial
        for path in list(partial.iterdir()) if exists else [partial]:
            path.rename(folder / path.name if exists else folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def file_digest(path: Path) -> bytes:
    """SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()

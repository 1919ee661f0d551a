"""Telling that a dataset is untouched, from the names, sizes and times of its files."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    folders: Sequence[str]
    digest: str | None  # None if something changed while the dataset was read

    def holds(self) -> bool:
        return self.digest == _survey(self.folders)[0]


def stamp_of(folders: Iterable[Path], root: Path | None, since: int) -> Stamp:
    """The stamp of these folders, and of those above them up to `root`.

    `since` is when reading began, in ns.
    """
    watched = set(folders)
    for folder in list(watched):
        watched.update(parent for parent in folder.parents if root and parent.is_relative_to(root))
    names = sorted(map(str, watched))
    digest, last_change = _survey(names)
    return Stamp(names, digest if last_change < since else None)


def _survey(folders: Sequence[str]) -> tuple[str, int]:
    """A digest of what lies directly in the folders, and the time of the last change to a file there."""
    lines, last_change = [], 0
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if not entry.is_file():
                    lines.append(entry.path)
                    continue
                status = entry.stat()
                lines.append(f"{entry.path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
                last_change = max(last_change, status.st_ctime_ns)
    return hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest(), last_change

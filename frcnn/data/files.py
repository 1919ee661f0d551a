"""Reading annotation files, and finding the files that they name."""

import hashlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from frcnn.errors import InputError

_SAMPLE_BYTES = 4096


def read_bytes(path: Path, limit: int, *, may_be_empty: bool = False) -> bytes:
    """The contents of a file of at most `limit` bytes."""
    try:
        size = path.stat().st_size
        if size > limit:
            raise InputError(f"{path}: {size >> 20:,} MiB is over the limit of {limit >> 20:,} MiB")
        contents = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not (contents or may_be_empty):
        raise InputError(f"{path}: the file is empty")
    return contents


def walk(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """The files of these kinds under a folder, in a stable order.

    Hidden ones are left out: they are editors' back-ups, and the `._name.jpg` that macOS adds to archives.
    """
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link that leads back
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and (path := Path(parent, name)).suffix.lower() in suffixes:
                yield path


def abridged(items: Sequence[str], limit: int = 10, separator: str = ", ") -> str:
    """The first few items of a list, for a message."""
    rest = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])


class FileFinder:
    """Finds files under one folder from names that were written on another computer."""

    def __init__(self, folder: Path, suffixes: Collection[str]) -> None:
        self.folder = folder
        self._suffixes = suffixes

    def find(self, name: str) -> Path | None:
        """The file called `name`, or else the one closest to it with the same stem.

        Case, Unicode form, the kind of slash, leading folders and the extension may all differ.
        """
        written = name.strip().replace("\\", "/")
        exact = self.folder / written
        is_there = os.path.isfile(exact)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        if is_there and not written.startswith("/"):
            return exact
        wanted = _folded(written)
        matches = self._by_stem.get(wanted.stem) if wanted.suffix in self._suffixes else None
        matches = matches or self._by_stem.get(wanted.name)
        if not matches:
            return exact if is_there else None
        if len(matches) == 1:
            return matches[0]
        closeness = [self._closeness(match, wanted) for match in matches]
        best = [match for match, value in zip(matches, closeness, strict=True) if value == max(closeness)]
        if len(best) > 1:
            raise InputError(f"'{name}' could be any of {abridged([str(match) for match in best])}")
        return best[0]

    def has_stem(self, stem: str) -> bool:
        return _folded(stem).name in self._by_stem

    def _closeness(self, match: Path, wanted: PurePosixPath) -> tuple[int, bool, bool]:
        found = _folded(match.as_posix())
        shared = os.path.commonprefix([found.parent.parts[::-1], wanted.parent.parts[::-1]])  # noqa: RUF071
        return len(shared), found.suffix == wanted.suffix, match.parent == self.folder

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in walk(self.folder, self._suffixes):
            index[_folded(path.name).stem].append(path)
        return index


def _folded(name: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", unquote(name)).casefold().replace("\xa0", " "))


def sample_digest(path: Path) -> bytes:
    """Of a file's length, and of 4 KiB from its middle."""
    try:
        with path.open("rb", buffering=0) as file:
            length = file.seek(0, os.SEEK_END)
            file.seek(max(length - _SAMPLE_BYTES, 0) // 2)
            return hashlib.sha256(b"%d:" % length + file.read(_SAMPLE_BYTES)).digest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None

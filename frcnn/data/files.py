"""Reading annotation files, and finding the files that they name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from frcnn.errors import InputError

MAX_FILE_BYTES = 64 << 20  # of one image's annotations, or of a list; 2,000 objects take under 1 MiB


def read_bytes(path: Path, limit: int, *, may_be_empty: bool = False) -> bytes:
    """The contents of a file of at most `limit` bytes."""
    try:
        check_length(path, limit)
        with within_memory(path):
            contents = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not (contents or may_be_empty):
        raise InputError(f"{path}: the file is empty")
    return contents


def check_length(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path}: {size >> 20:,} MiB is over the limit of {limit >> 20:,} MiB")


@contextmanager
def within_memory(path: Path) -> Iterator[None]:
    """A file within its limit may still be more than a scheduler allows the process."""
    try:
        yield
    except MemoryError:
        raise InputError(f"{path}: reading it takes more memory than this process may have") from None


def walk(folder: Path, suffixes: Collection[str] | None = None) -> Iterator[Path]:
    """The files under a folder, or those of some kinds, in a stable order.

    Hidden ones are left out: they are editors' back-ups, and the `._name.jpg` that macOS adds to archives.
    """
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link that leads back
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            path = Path(parent, name)
            if not name.startswith(".") and (suffixes is None or path.suffix.lower() in suffixes):
                yield path


def abridged(items: Sequence[str], limit: int = 10, separator: str = ", ") -> str:
    """The first few items of a list, for a message."""
    rest = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])


class PathIndex:
    """Finds the paths that end most as another does. A path is given as its parts."""

    def __init__(self, paths: Iterable[Sequence[str]]) -> None:
        self._paths = list(paths)
        self._by_ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for position, parts in enumerate(self._paths):
            self._by_ending[parts[-1],].append(position)
        self._divided: set[tuple[str, ...]] = set()

    def closest(self, parts: Sequence[str]) -> tuple[str, ...]:
        """The longest ending that is worth comparing. It is just the name if nothing has that."""
        ending: tuple[str, ...] = (parts[-1],)
        for folder in reversed(parts[:-1]):
            if len(self.ending_in(ending)) < 2:
                break
            self._divide(ending)
            if (folder, *ending) not in self._by_ending:
                break
            ending = (folder, *ending)
        return ending

    def ending_in(self, ending: tuple[str, ...]) -> list[int]:
        """Their positions, for what `closest` gave."""
        return self._by_ending.get(ending, [])

    def _divide(self, ending: tuple[str, ...]) -> None:
        """Divide the paths with this ending by the next folder outwards.

        It is done once, so many paths of one name cost no more than any.
        """
        if ending not in self._divided:
            self._divided.add(ending)
            for position in self._by_ending[ending]:
                if len(parts := self._paths[position]) > len(ending):
                    self._by_ending[parts[-len(ending) - 1], *ending].append(position)


class FileFinder:
    """Finds files under one folder from names that were written on another computer."""

    def __init__(self, folder: Path, suffixes: Collection[str]) -> None:
        self.folder = folder
        self._suffixes = suffixes
        self._best = cache(self._best_of)

    def find(self, name: str) -> Path | None:
        """The file called `name`, or else the one closest to it with the same stem.

        Case, Unicode form, the kind of slash, leading folders and the extension may all differ.
        """
        written = name.strip().replace("\\", "/")
        exact = self.folder / written
        is_there = os.path.isfile(exact)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        if is_there and not written.startswith("/"):
            return exact
        wanted = folded(written)
        has_suffix = wanted.suffix in self._suffixes and self._index.ending_in((wanted.stem,))
        ending = self._index.closest([*wanted.parent.parts, wanted.stem if has_suffix else wanted.name])
        best = self._best(ending, wanted.suffix)
        if len(best) > 1:
            more = f", and {len(best) - 3:,} more" if len(best) > 3 else ""
            raise InputError(f"'{name}' could be any of {', '.join(map(str, best[:3]))}{more}")
        if not best:
            return exact if is_there else None
        return best[0]

    def find_renamed(self, name: str) -> Path | None:
        """The file that a web server would save under this name, with _ for a space and no punctuation."""
        matches = self._as_uploaded.get(_uploaded(folded(name.replace("\\", "/")).name), [])
        if len(matches) > 1:
            raise InputError(f"'{name}' could be any of {abridged(list(map(str, matches)), 3)}")
        return matches[0] if matches else None

    def has_stem(self, stem: str) -> bool:
        return bool(self._index.ending_in((folded(stem).name,)))

    def _best_of(self, ending: tuple[str, ...], suffix: str) -> list[Path]:
        matches = [self._files[position] for position in self._index.ending_in(ending)]
        if len(matches) < 2:
            return matches
        merits = [(match.suffix.lower() == suffix, match.parent == self.folder) for match in matches]
        top = max(merits)
        return [match for match, merit in zip(matches, merits, strict=True) if merit == top]

    @cached_property
    def _files(self) -> list[Path]:
        return list(walk(self.folder, self._suffixes))

    @cached_property
    def _as_uploaded(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for file in self._files:
            files[_uploaded(folded(file.name).name)].append(file)
        return files

    @cached_property
    def _index(self) -> PathIndex:
        paths = (folded(file.as_posix()) for file in self._files)
        return PathIndex((*path.parent.parts, path.stem) for path in paths)


def _uploaded(name: str) -> str:
    """A file's name as Django, and so Label Studio, saves it."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def folded(name: str) -> PurePosixPath:
    """The form in which files' names are compared."""
    return PurePosixPath(unicodedata.normalize("NFC", unquote(name)).casefold().replace("\xa0", " "))

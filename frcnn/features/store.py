"""A folder of arrays by key, which threads and processes share and which never outgrows its limit."""

import shutil
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from frcnn.disk.array_files import Arrays, read_arrays, write_arrays
from frcnn.errors import InputError

ENTRIES = "??/*.features.npz"
GB = 10**9
LEFT_FREE = 2 * GB  # of the disk, for checkpoints and everything else
RECOUNT_SECONDS = 10  # other processes add entries too
ENTRY_OVERHEAD = 1024  # bytes for each array, at most


def is_store(folder: Path) -> bool:
    return any(folder.glob(ENTRIES))


class Store:
    def __init__(self, folder: Path, limit_gb: float) -> None:
        self.folder, self._limit = folder, limit_gb * GB
        self.hits = self.misses = 0
        self._guard, self._warned = threading.Lock(), False
        self._size, self._counted_at = 0, -np.inf

    def get(self, key: str, compute: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """The arrays under the hexadecimal `key`. Only one caller computes them; the others wait for it."""
        path = self.folder / key[:2] / f"{key}.features.npz"
        if (found := self._read(path)) is not None:
            return found
        with self._locked(path.parent):
            if (found := self._read(path)) is not None:
                return found
            arrays = compute()
            self._write(path, {str(i): array for i, array in enumerate(arrays)})
        return arrays

    def size(self) -> int:
        """In bytes, of every run's entries."""
        total = 0
        for path in self.folder.glob(ENTRIES):
            with suppress(FileNotFoundError):  # anyone may empty the folder at any time
                total += path.stat().st_size
        return total

    def describe(self) -> str:
        return f"Feature cache {self.folder}: {self.size() / GB:.2f} GB of at most {self._limit / GB:g}"

    def _read(self, path: Path) -> list[np.ndarray] | None:
        try:
            (arrays,) = read_arrays(path, "entry")
        except InputError:  # missing or damaged, and so computed again
            return None
        with self._guard:
            self.hits += 1
        return list(arrays.values())

    @contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError):  # a folder that cannot be written is still read
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / ".lock").acquire(poll_interval=0.01))
                for leftover in folder.glob(".*.features.npz.partial"):  # from a kill
                    leftover.unlink()
            yield

    def _write(self, path: Path, arrays: Arrays) -> None:
        needed = sum(array.nbytes + ENTRY_OVERHEAD for array in arrays.values())
        with self._guard:
            self.misses += 1
            if time.monotonic() - self._counted_at > RECOUNT_SECONDS:
                self._size, self._counted_at = self.size(), time.monotonic()
            try:
                if self._size + needed > self._limit:
                    self._warn("has reached train.feature_cache_gb")
                elif shutil.disk_usage(path.parent).free - needed < LEFT_FREE:
                    self._warn(f"would leave under {LEFT_FREE // GB} GB of its disk free")
                else:
                    write_arrays(path, entry=arrays)
                    self._size += needed
            except OSError as error:
                self._warn(f"cannot be written ({error.strerror})")

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"The feature cache {self.folder} {problem}. Features that it lacks are computed each time, "
                "which is slower and gives the same result. Its entries can be deleted at any time.",
                stacklevel=1,
            )

"""Which processes are using a feature cache, and since when."""

import time
import uuid
from pathlib import Path

from filelock import FileLock, Timeout


def join(folder: Path) -> FileLock:
    """The caller counts as a user while it keeps the lock, which the system frees however a process ends."""
    (folder / "users").mkdir(0o700, parents=True, exist_ok=True)
    lock = FileLock(folder / "users" / f"{time.time_ns()}.{uuid.uuid4().hex}.lock", thread_local=False)
    lock.acquire()
    return lock


def oldest_start(folder: Path) -> int:
    """The start, in nanoseconds, of the oldest user that is still there.

    The marks of the others are removed.
    """
    starts = [time.time_ns()]
    for mark in (folder / "users").glob("[0-9]*.*.lock"):
        try:
            with FileLock(mark, timeout=0):
                mark.unlink(missing_ok=True)
        except Timeout:
            starts.append(int(mark.name.partition(".")[0]))
    return min(starts)

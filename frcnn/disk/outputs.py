"""The guard on everything that a command writes: no input, and no file of the user's, is replaced.

`claim` is for files in a folder that may hold others, `claim_file` for a file that the user names,
`claim_spare` for one that they do not name, and `claim_new` for what must not exist yet.
Each raises InputError at once, so call it before the work.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from frcnn.disk.files import file_digest, write_text
from frcnn.errors import InputError

LEDGER = ".written_by_frcnn"
_LOCK = ".frcnn_is_writing"


class _Entry(NamedTuple):
    command: str
    digest: str | None = None  # None while the file is being written


_Ledger = dict[str, _Entry]


def claim(
    folder: Path,
    names: Iterable[str],
    *,
    by: str,
    inputs: Iterable[Path] = (),
    unlisted: Iterable[str] = (),
    in_part: bool = False,
) -> AbstractContextManager[None]:
    """Refuse unless each of `names` in `folder` is absent, or is as the command `by` left it.

    The call writes nothing. Write the files inside a `with` block on its result, which records them in the
    folder's ledger, however the block ends. `unlisted` names are the command's even if the ledger lacks them.
    Unless the command writes its results `in_part`, those of an earlier call that these would not all
    replace are moved to a subfolder, so that none is lost or passes for this call's.
    """
    names, inputs = list(names), list(inputs)
    check = partial(_check, folder, names, by, inputs, dict.fromkeys(unlisted, _Entry(by)))
    check()

    def prepare() -> _Ledger:
        ledger = check()  # again, since hours may have passed
        return ledger if in_part else _set_aside(folder, ledger, names, by, inputs)

    return _recording(folder, names, by, prepare)


def claim_file(
    path: Path, *, inputs: Iterable[Path] = (), is_ours: Callable[[Path], bool] = lambda path: False
) -> None:
    """To name a file is to allow its replacement, unless it is an input or lies in an input folder.

    `is_ours` tells an earlier output in such a folder by its contents.
    """
    if not path.exists():
        return
    inputs = list(inputs)
    _spare_inputs([path], inputs)
    # Both where it lies and how it is reached: a dataset's images are often a link to another disk.
    reached = Path(os.path.normpath(path.absolute()))
    parents = {*path.resolve().parents, *(parent.resolve() for parent in reached.parents)}
    for folder in filter(Path.is_dir, inputs):
        if folder.resolve() in parents and not is_ours(path):
            raise InputError(f"{path} is part of the input {folder}, and would be lost. Choose another name")


def claim_spare(usual: Path, *, by: str) -> tuple[Path, AbstractContextManager[None]]:
    """`usual`, or if that is somebody else's, the same name with the first number that is free."""
    ledger = _read_ledger(usual.parent)
    for number in count(1):
        path = usual if number == 1 else usual.with_stem(f"{usual.stem}-{number}")
        if not os.path.lexists(path) or ledger.get(path.name) == _Entry(by, _digest(path) or ""):
            break
    return path, claim(path.parent, [path.name], by=by, in_part=True)


def outputs_in(folder: Path, *, by: str) -> Callable[[Path], bool]:
    """A test for the files that a command has written in a folder, or set aside there."""
    own = folder.resolve()
    names = {name for name, entry in _read_ledger(own).items() if entry.command == by}

    def is_output(file: Path) -> bool:
        parent = file.parent.resolve()
        return (parent == own and file.name in names) or (parent.parent == own and parent.match("earlier-*"))

    return is_output


def claim_new(path: Path, *, folder: bool = True) -> None:
    """Refuse a path that exists, unless a folder is to be written and it is an empty one."""
    if os.path.lexists(path) and not (folder and path.is_dir() and not any(path.iterdir())):
        state = "already exists and is not empty" if path.is_dir() else "already exists"
        raise InputError(f"{path} {state}. Remove it, or choose another --out")


def _check(folder: Path, names: list[str], command: str, inputs: list[Path], unlisted: _Ledger) -> _Ledger:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder. Choose another --out")
    ledger = unlisted | _read_ledger(folder)
    present = [name for name in names if os.path.lexists(folder / name)]
    _spare_inputs([folder / name for name in present], inputs)
    for name in present:
        entry = ledger.get(name)
        if entry is None or entry.command != command:
            raise InputError(
                f"{folder / name} is not from an earlier {command}, and would be lost. Choose another --out"
            )
        if entry.digest and entry.digest != _digest(folder / name):
            raise InputError(
                f"{folder / name} has been changed since {command} wrote it, and the changes would be lost. "
                "Move it away, or choose another --out"
            )
    return ledger


def _set_aside(folder: Path, ledger: _Ledger, names: list[str], command: str, inputs: list[Path]) -> _Ledger:
    """Returns the ledger of what stays."""
    earlier = {
        name
        for name, entry in ledger.items()
        if entry.command == command and entry.digest and name == Path(name).name and (folder / name).is_file()
    }
    if earlier <= set(names):
        return ledger
    read = set(map(_identity, inputs))
    earlier = {name for name in earlier if _identity(folder / name) not in read}
    if earlier <= set(names):
        return ledger
    aside = next(path for number in count(1) if not os.path.lexists(path := folder / f"earlier-{number}"))
    aside.mkdir()
    for name in earlier:
        (folder / name).rename(aside / name)
    warnings.warn(f"{folder} held the results of another {command}. They are now in {aside}", stacklevel=1)
    return {name: entry for name, entry in ledger.items() if name not in earlier}


@contextmanager
def _recording(
    folder: Path, names: list[str], command: str, prepare: Callable[[], _Ledger]
) -> Iterator[None]:
    with _alone_in(folder):
        # Listed beforehand, so that the command works after a kill.
        _write_ledger(folder, prepare() | dict.fromkeys(names, _Entry(command)))
        try:
            yield
        finally:
            ledger = _read_ledger(folder) | {name: _Entry(command, _digest(folder / name)) for name in names}
            present = {name: entry for name, entry in ledger.items() if os.path.lexists(folder / name)}
            _write_ledger(folder, present)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """The system lifts the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / _LOCK).acquire(timeout=1)
    except Timeout:
        raise InputError(f"Another command is writing to {folder}. Give each its own --out") from None
    with held:
        try:
            yield
        finally:
            (folder / _LOCK).unlink(missing_ok=True)


def _spare_inputs(paths: list[Path], inputs: list[Path]) -> None:
    """Files are compared by identity, which sees through links and any spelling of a path."""
    outputs = {identity: path for path in paths if (identity := _identity(path))}
    for source in inputs if outputs else ():
        if (identity := _identity(source)) in outputs:
            raise InputError(
                f"writing {outputs[identity]} would overwrite the input {source}. Choose another"
            )


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _digest(path: Path) -> str | None:
    try:
        return file_digest(path).hex()[:16]
    except OSError:
        return None


def _write_ledger(folder: Path, ledger: _Ledger) -> None:
    if ledger:
        write_text(folder / LEDGER, json.dumps(ledger) + "\n")
    else:
        (folder / LEDGER).unlink(missing_ok=True)


def _read_ledger(folder: Path) -> _Ledger:
    if not (folder / LEDGER).exists():
        return {}
    try:
        return TypeAdapter(_Ledger).validate_python(json.loads((folder / LEDGER).read_bytes()))
    except ValueError:
        raise InputError(
            f"{folder / LEDGER} is damaged, so frcnn cannot tell its files from yours. Choose another --out"
        ) from None

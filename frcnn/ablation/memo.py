"""What a report has worked out from its runs' files, kept so that the next one need not."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from frcnn.disk.files import write_text
from frcnn.runs.folder import RunFolder
from frcnn.runs.provenance import code_fingerprint
from frcnn.runs.run import Run

_FILE = ".report_memo.json"


class Memo:
    """A value holds while its files are untouched, and frcnn is the same. The file may be deleted at will."""

    def __init__(self, out: Path) -> None:
        self._path, self._code = out / _FILE, code_fingerprint()
        self._entries: dict[str, Any] = {}
        self._has_changed = False
        self._read_at: list[int] | None = None
        self.refresh()

    def refresh(self) -> None:
        """Take in what other processes have saved."""
        if (stamp := _stamp(self._path)) != self._read_at:
            self._read_at = stamp
            with suppress(OSError, ValueError, LookupError, TypeError):
                self._entries |= json.loads(self._path.read_bytes())[self._code]

    def get(self, question: str, files: Sequence[Path], compute: Callable[[], Any]) -> Any:
        """`compute` gives what JSON can hold."""
        key, stamps = _key(question, files), list(map(_stamp, files))
        if key not in self._entries or self._entries[key][0] != stamps:
            self._entries[key] = [stamps, compute()]
            self._has_changed = True
        return self._entries[key][1]

    def put(self, question: str, files: Sequence[Path], value: Any) -> None:
        self._entries[_key(question, files)] = [list(map(_stamp, files)), value]
        self._has_changed = True

    def save(self) -> None:
        if self._has_changed:
            write_text(self._path, json.dumps({self._code: self._entries}))
        self._has_changed = False


class MemoizedRun(Run):
    """A run whose settings come from a memo, since parsing its YAML is most of the cost of opening it."""

    def __init__(self, folder: RunFolder, memo: Memo) -> None:
        self._memo = memo
        super().__init__(folder)

    def _read_settings(self) -> dict[str, Any]:
        return self._memo.get("settings", [self.settings_file], super()._read_settings)


def _key(question: str, files: Sequence[Path]) -> str:
    return f"{question} {files[0].resolve()}"


def _stamp(path: Path) -> list[int] | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return None

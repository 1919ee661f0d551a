"""log.jsonl, and the same numbers for TensorBoard."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from frcnn.disk.files import naming, write_text

Line = dict[str, Any]
STEPS = "log.jsonl"
VALIDATION = "validation.jsonl"
TENSORBOARD = "tensorboard"
_TAIL = 1 << 14  # bytes, which hold several lines


def read_log(run: Path, name: str = STEPS) -> list[Line]:
    return [line for line, _ in _sound_lines(run / name)]


def last_logged_step(run: Path) -> int:
    """The last step in a run's log, read from the end alone, since the log is long and is asked often."""
    try:
        with (run / STEPS).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, 0))
            return json.loads(file.read().split(b"\n")[-2])["step"]
    except (OSError, IndexError, ValueError):
        return 0


class Log:
    """Appends to a run's log from `step` on. Later lines are dropped, since they are about to recur."""

    def __init__(self, run: Path, step: int) -> None:
        self._run, path = run, run / STEPS
        kept = max((end for line, end in _sound_lines(path) if line["step"] <= step), default=0)
        self._file = path.open("ab")
        self._file.truncate(kept)
        self._events = EventFileWriter(str(run / TENSORBOARD), max_queue_size=100, flush_secs=10)
        self._add_event(step + 1, session_log=SessionLog(status=SessionLog.START))  # drops them there too

    def write(self, line: Line) -> None:
        with naming(self._run / STEPS):
            self._file.write(json.dumps(line, allow_nan=False).encode() + b"\n")
            self._file.flush()
        self._add_scalars(line)

    def write_validation(self, line: Line) -> None:
        """A resumed run may validate a step again. That replaces the step's line, and drops later ones."""
        lines = [earlier for earlier in read_log(self._run, VALIDATION) if earlier["step"] < line["step"]]
        write_text(self._run / VALIDATION, "".join(f"{json.dumps(each)}\n" for each in (*lines, line)))
        self._add_scalars(line)

    def sync(self) -> None:
        """Flush the log to disk before a checkpoint, so that no checkpoint is ever ahead of the log."""
        with naming(self._run / STEPS):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with naming(self._run / STEPS):
            self._file.close()
        with naming(self._run / TENSORBOARD):
            self._events.close()

    def _add_scalars(self, line: Line) -> None:
        numbers = {key: value for key, value in line.items() if key != "step" and value is not None}
        values = [Summary.Value(tag=key, simple_value=value) for key, value in numbers.items()]
        self._add_event(line["step"], summary=Summary(value=values))

    def _add_event(self, step: int, **content: Any) -> None:
        with naming(self._run / TENSORBOARD):
            self._events.add_event(Event(wall_time=time.time(), step=step, **content))


def _sound_lines(path: Path) -> Iterator[tuple[Line, int]]:
    """Each line, and the offset of its end. What a kill, a power cut or an editor left is passed over."""
    end = 0
    for text in path.read_bytes().split(b"\n")[:-1] if path.exists() else ():
        end += len(text) + 1
        with suppress(ValueError):
            line = json.loads(text)
            if isinstance(line, dict) and "step" in line:
                yield line, end

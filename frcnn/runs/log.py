"""log.jsonl, and the same numbers for TensorBoard."""

import json
import os
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

Line = dict[str, Any]


def read_log(run: Path) -> list[Line]:
    """The whole lines. A killed process can leave half of one at the end."""
    return [json.loads(line) for line in _whole_lines(run / "log.jsonl")]


class Log:
    """Appends to a run's log from `step` on. Later lines are dropped, since they are about to recur."""

    def __init__(self, run: Path, step: int) -> None:
        path = run / "log.jsonl"
        kept = sum(len(line) + 1 for line in _whole_lines(path) if json.loads(line)["step"] <= step)
        self._file = path.open("ab")
        self._file.truncate(kept)
        self._events = EventFileWriter(str(run / "tensorboard"), max_queue_size=100, flush_secs=10)
        self._add_event(step + 1, session_log=SessionLog(status=SessionLog.START))  # drops them there too

    def write(self, line: Line) -> None:
        self._file.write(json.dumps(line, allow_nan=False).encode() + b"\n")
        self._file.flush()
        numbers = {key: value for key, value in line.items() if key != "step" and value is not None}
        values = [Summary.Value(tag=key, simple_value=value) for key, value in numbers.items()]
        self._add_event(line["step"], summary=Summary(value=values))

    def sync(self) -> None:
        """Before a checkpoint, so that no checkpoint is ever ahead of the log."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._events.close()
        self._file.close()

    def _add_event(self, step: int, **content: Any) -> None:
        self._events.add_event(Event(wall_time=time.time(), step=step, **content))


def _whole_lines(path: Path) -> list[bytes]:
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []

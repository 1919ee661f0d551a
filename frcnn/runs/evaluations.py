"""The folder of one evaluation of a run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from frcnn.custom_code.code import Code
from frcnn.disk.files import write_text
from frcnn.errors import InputError
from frcnn.evaluation.report import EVALUATION_FILES, METRICS, Metrics
from frcnn.settings.config import Config, to_yaml

SETTINGS = "evaluated_with.yaml"
RECORD = "evaluation.json"
CODE = "evaluated_code"


class EvaluationFolder:
    FILES = (SETTINGS, RECORD, CODE, *EVALUATION_FILES)

    def __init__(self, path: Path) -> None:
        self.path = path

    def metrics(self) -> Metrics:
        return self._read(METRICS)

    def record(self) -> dict[str, Any] | None:
        """What it was made with. None until it is whole."""
        return self._read(RECORD) if (self.path / RECORD).exists() else None

    def withdraw(self) -> None:
        """Remove the metrics, which no longer belong to the run as it is."""
        (self.path / METRICS).unlink(missing_ok=True)

    def code(self) -> Code:
        """The evaluation's copy of the custom code that it named in place of the run's."""
        return Code.read(self.path / CODE, {})

    @contextmanager
    def recording(self, heading: str, settings: Config, code: Code, record: dict[str, Any]) -> Iterator[None]:
        """Around the writing of the scores. The record comes last, and so vouches for them."""
        (self.path / RECORD).unlink(missing_ok=True)
        write_text(self.path / SETTINGS, f"# {heading}\n{to_yaml(settings)}")
        yield
        code.save(self.path / CODE)
        write_text(self.path / RECORD, json.dumps(record, indent=2, default=str) + "\n")

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise InputError(
                f"{self.path / name} is damaged ({error}). Remove it, and the same command makes it again"
            ) from None

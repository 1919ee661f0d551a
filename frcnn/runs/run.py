"""A run: its folder, and the record of what it is."""

import copy
import json
import math
import os
from collections.abc import Sequence
from typing import Any

from frcnn.data.records import Category
from frcnn.disk.files import write_text
from frcnn.errors import InputError
from frcnn.runs.consent import signature
from frcnn.runs.folder import RECORD, SETTINGS, RunFolder, Trained
from frcnn.runs.inputs import Inputs
from frcnn.runs.summary import summary
from frcnn.runs.upgrade import FORMAT, upgrade
from frcnn.settings.config import Config, Flat, to_yaml, validate, with_settings
from frcnn.settings.data import LOCATION_FIELDS
from frcnn.settings.fit import Decision


class Run(RunFolder):
    """A run folder, of any release. Opening one needs no TensorFlow, imports no code and changes nothing.

    A notebook shows it with its scores and pictures.

    Args:
        path: The folder.

    Attributes:
        settings (Config): Every setting, as in `run.settings.train.steps`.
        classes (tuple): An (id, name) for each label.

    Examples:
        >>> run = frcnn.Run("runs/demo")  # doctest: +SKIP
        >>> run.status, run.log()[-1]["step"]  # doctest: +SKIP
        ('finished', 1500)
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        if not self.has_begun:
            lacking = f"is not a run folder: it lacks {RECORD} or {SETTINGS}"
            raise InputError(f"{self} {lacking if self.path.exists() else 'does not exist'}")
        try:
            record, values = upgrade(json.loads((self.path / RECORD).read_bytes()), self.settings_file)
            self.classes = tuple(Category(row["id"], row["name"]) for row in record["classes"])
            self.settings = self.trained_with = validate(values)
            self.inputs = Inputs.of_record(record, self.settings)
            self.starts: list[dict[str, Any]] = record["starts"]  # one for each process that trained it
            self.began_in: int = record["began_in"]  # a format
            self.decisions = [Decision(**row) for row in record.get("chosen", ())]
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self.path / RECORD} is damaged ({error!r})") from None
        self.changes: Flat = {}
        self.ended_at: int | None = record.get("ended_at")  # the step at which a callback ended it
        self.signature: str | None = record.get("signature")
        self.unlisted: list[str] = record.get("unlisted", [])  # outputs of ours that no ledger lists
        self._record = record

    def __repr__(self) -> str:
        return f"frcnn.Run({str(self)!r})"

    def _repr_markdown_(self) -> str:
        return summary(self, self.settings)

    @property
    def chosen_recipe(self) -> str | None:
        """The one that it got for naming none."""
        recipes = (each.values["recipe"] for each in self.decisions if "recipe" in each.values)
        return next(recipes, self._record.get("default_recipe"))

    def lasting_starts(self) -> list[dict[str, Any]]:
        """Not those that saved nothing."""
        steps = [start.get("step", 0) for start in self.starts]
        steps.append(self.checkpoints.last_step() if self.status == "incomplete" else math.inf)
        return [start for number, start in enumerate(self.starts) if steps[number + 1] > steps[number]]

    def changed(self, changes: Flat, data: str | os.PathLike[str] | None = None) -> "Run":
        """For use with other settings, or on other data. The folder is left as it is."""
        if data is not None:
            changes = (
                {f"data.{name}": None for name in LOCATION_FIELDS} | changes | {"data.root": os.fspath(data)}
            )
        run = copy.copy(self)
        run.changes = self.changes | changes
        # The NMS back end that trained it may be missing here, and changes no result.
        run.settings = with_settings(self.trained_with, {"proposals.backend": "auto"} | run.changes)
        return run

    @classmethod
    def start(
        cls,
        folder: RunFolder,
        settings: Config,
        classes: Sequence[Category],
        inputs: Inputs,
        trained: Trained,
        start: dict[str, Any],
        decisions: Sequence[Decision] = (),
    ) -> "Run":
        """Create the run, or add this start to its history."""
        earlier: dict[str, Any] = {
            "began_in": FORMAT,
            "chosen": [each._asdict() for each in decisions],
            "starts": [],
        }
        if folder.has_begun:
            earlier = cls(folder)._record
        table = [category._asdict() for category in classes]
        record = {"format": FORMAT, "classes": table} | earlier | inputs.as_record()
        record["signature"] = signature(settings, inputs, create_key=True)
        record["starts"] = [*earlier["starts"], start]
        # The settings come last in a new run, so that a kill leaves nothing that the next start would refuse
        # to write over. In an upgraded one they come first: the new record would misread the old settings.
        if folder.has_begun:
            write_text(folder.settings_file, to_yaml(settings))
        _write_record(folder, record)
        folder.save_trained_on(trained)
        write_text(folder.settings_file, to_yaml(settings))
        return cls(folder)

    def record_early_end(self, step: int) -> None:
        """So that the run is not taken for one that was interrupted, and trained on."""
        _write_record(self, self._record | {"ended_at": step})


def _write_record(folder: RunFolder, record: dict[str, Any]) -> None:
    write_text(folder.path / RECORD, json.dumps(record, indent=2) + "\n")

"""Runs that are looked at together, on the same images."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from frcnn.data.records import Split
from frcnn.errors import InputError
from frcnn.runs.data import load_for_scoring
from frcnn.runs.folder import Run, open_run
from frcnn.settings.config import Flat, other_data, with_settings


class Opened(NamedTuple):
    run: Run
    split: Split  # with labels among this run's classes


def open_with_data(path: Path, data: str | None, changes: Flat) -> Run:
    run = open_run(path, other_data(data))
    return run._replace(config=with_settings(run.config, changes | ({"data.root": data} if data else {})))


def input_files(run: Run, split: Split) -> list[Path]:
    named = [Path(getattr(run.config.data, key) or "") for key in ("train_annotations", "val_annotations")]
    return named + [example.source for example in split.examples if isinstance(example.source, Path)]


def open_together(
    paths: Sequence[Path], data: str | None, split: str | None, changes: Flat
) -> dict[str, Opened]:
    """By the part of its path that tells each apart. All get the first one's data."""
    resolved = [path.resolve() for path in paths]
    if len(set(resolved)) < len(paths):
        raise InputError("A run is given twice")
    common = Path(os.path.commonpath([path.parent for path in resolved]))
    runs = [open_with_data(path, data, changes) for path in paths]
    opened = {}
    for path, run in zip(resolved, runs, strict=True):
        on_those = run._replace(config=dataclasses.replace(run.config, data=runs[0].config.data))
        opened[str(path.relative_to(common))] = Opened(run, load_for_scoring(on_those, split))
    for note in next(iter(opened.values())).split.notes:
        print(note, file=sys.stderr)
    return opened

"""A run's files. docs/runs.md describes them. A study asks about a folder before any run is in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from frcnn.data.pictures import NO_PICTURES, Pictures
from frcnn.disk.array_files import Arrays, read_arrays, write_arrays
from frcnn.disk.files import write_text
from frcnn.disk.outputs import claim
from frcnn.errors import InputError
from frcnn.evaluation.report import EVALUATION_FILES, METRICS, Metrics
from frcnn.runs import checkpoints, log
from frcnn.runs.evaluations import EvaluationFolder
from frcnn.runs.log import Line, Log
from frcnn.settings.config import Config, to_yaml

RECORD = "run.json"
SETTINGS = "config.yaml"
_PICTURES = "trained_images.npz"
_DIVERGENCE = "divergence.npz"
_CURVES = "losses.png"
_SHARED_MARK = "shared_machine"
_WRITTEN = (SETTINGS, log.STEPS, log.VALIDATION, checkpoints.FOLDER, _CURVES, *EVALUATION_FILES)
_NOT_PLOTTED = ("step", "loss", "seconds", "gradient_clipped", "carried_clipped", "val_AP50", "val_AP75")

Status = Literal["finished", "diverged", "incomplete"]


class Trained(NamedTuple):
    """What a run was trained on, with the runs that it builds on."""

    pictures: Pictures = NO_PICTURES
    unknown: tuple[str, ...] = ()  # those of the runs whose training images could not be found

    def joined(self, other: "Trained") -> "Trained":
        return Trained(np.concatenate([self.pictures, other.pictures]), self.unknown + other.unknown)


class Divergence(NamedTuple):
    """The step at which a run diverged."""

    step: int  # how many were finished
    weights: Arrays
    batch: Arrays
    maps: list[np.ndarray]


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.checkpoints = checkpoints.Checkpoints(self.path)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def has_begun(self) -> bool:
        return (self.path / RECORD).is_file() and self.settings_file.is_file()

    @property
    def has_work(self) -> bool:
        """Whether anything that was trained has been saved."""
        return self.status != "incomplete" or bool(self.checkpoints.steps())

    @property
    def status(self) -> Status:
        """One of "finished", "diverged" and "incomplete". A run that a callback ended early has finished."""
        if (self.path / METRICS).exists():
            return "finished"
        return "diverged" if (self.path / _DIVERGENCE).exists() else "incomplete"

    @property
    def settings_file(self) -> Path:
        return self.path / SETTINGS

    @property
    def log_files(self) -> list[Path]:
        return [self.path / log.STEPS, self.path / log.VALIDATION]

    def log(self) -> list[Line]:
        """A dict for each logged step, with its `step`, its losses and the other fields of log.jsonl."""
        return log.read_log(self.path)

    def validation_log(self) -> list[Line]:
        """A dict for each evaluation that `train.evaluate_every` asked for."""
        return log.read_log(self.path, log.VALIDATION)

    def metrics(self) -> Metrics:
        """Those of the evaluation that ended training. Raises InputError unless the run has finished."""
        if self.status != "finished":
            raise InputError(f"{self} has no metrics, because it is {self.status}")
        return self.evaluation().metrics()

    def evaluation(self, name: str | None = None) -> EvaluationFolder:
        """A further one, or without a name the one that ended training."""
        return EvaluationFolder(self.path / "evaluations" / name if name else self.path)

    def last_logged_step(self) -> int:
        return log.last_logged_step(self.path)

    def open_log(self, step: int) -> Log:
        return Log(self.path, step)

    def draw_curves(self) -> None:
        from frcnn.runs.curves import plot_curves  # matplotlib takes half a second to import

        lines = self.log() + self.validation_log()
        keys = dict.fromkeys(key for line in lines for key in line if key not in _NOT_PLOTTED)
        plot_curves(lines, list(keys), self.path / _CURVES)

    def pictures(self) -> list[Path]:
        """The training curves and the sample of detections, once they have been drawn."""
        return [self.path / name for name in (_CURVES, "detections.png") if (self.path / name).exists()]

    def trained_on(self) -> Trained | None:
        """None if that is not on record."""
        if not (self.path / _PICTURES).exists():
            return None
        (arrays,) = read_arrays(self.path / _PICTURES, "trained")
        return Trained(arrays["pictures"], tuple(map(str, arrays.get("unknown", ()))))

    def save_trained_on(self, trained: Trained) -> None:
        arrays = {"pictures": trained.pictures, "unknown": np.array(trained.unknown, str)}
        write_arrays(self.path / _PICTURES, trained=arrays)

    def divergence(self) -> Divergence:
        if not (self.path / _DIVERGENCE).exists():
            raise InputError(f"{self} has no {_DIVERGENCE}, so there is nothing to replay")
        weights, batch, maps, at = read_arrays(self.path / _DIVERGENCE, "weights", "batch", "maps", "at")
        return Divergence(int(at["step"]), weights, batch, list(maps.values()))

    def save_divergence(self, divergence: Divergence) -> None:
        write_arrays(
            self.path / _DIVERGENCE,
            weights=divergence.weights,
            batch=divergence.batch,
            maps={str(level): x for level, x in enumerate(divergence.maps)},
            at={"step": np.array(divergence.step)},
        )

    def check_free(self) -> None:
        """Refuse a folder in which a new run would replace the user's files."""
        # A kill in the first moments leaves our own record alone, with the pictures.
        ours = (self.path / RECORD).is_file() and b'"starts"' in (self.path / RECORD).read_bytes()
        claim(self.path, _WRITTEN if ours else (RECORD, _PICTURES, *_WRITTEN), by="train")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only process that writes here. The system lifts the lock however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another process is writing to {self}. Wait for it, or choose another --out"
            ) from None
        with held:
            yield

    # What a study keeps beside each of its runs.

    @property
    def recipe_file(self) -> Path:
        return self.path / "recipe.yaml"

    @property
    def output_file(self) -> Path:
        return self.path / "output.txt"

    @property
    def shared_its_machine(self) -> bool:
        """If so, its step times do not count."""
        return (self.path / _SHARED_MARK).exists()

    def prepare(self, recipe: Config, shares_its_machine: bool) -> BinaryIO:
        """For the process that is to train it. Returns the file for that process's output."""
        write_text(self.recipe_file, to_yaml(recipe))
        if shares_its_machine and self.status == "incomplete":
            (self.path / _SHARED_MARK).touch()
        return self.output_file.open("ab")

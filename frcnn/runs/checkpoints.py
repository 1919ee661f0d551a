"""A run's checkpoints."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frcnn.disk.array_files import Arrays, read_arrays, write_arrays
from frcnn.errors import InputError

FOLDER = "checkpoints"


class Checkpoint(NamedTuple):
    step: int
    weights: Arrays
    optimizer: Arrays


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._folder = run / FOLDER
        self._best = self._folder / "best.npz"

    def steps(self) -> list[int]:
        """The steps of the saved checkpoints, oldest first."""
        paths = self._folder.glob(f"step-{'[0-9]' * 7}.npz")
        return sorted(int(path.stem.removeprefix("step-")) for path in paths)

    def last_step(self) -> int:
        """0 if there is none."""
        return max(self.steps(), default=0)

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        """Older checkpoints go only once the new one is whole."""
        for leftover in self._folder.glob(".*.partial"):  # from a kill in mid-save
            leftover.unlink()
        write_arrays(self._path(checkpoint.step), weights=checkpoint.weights, optimizer=checkpoint.optimizer)
        for old in [step for step in self.steps() if step <= checkpoint.step][:-keep]:
            self._path(old).unlink()

    def save_if_best(self, step: int, weights: Arrays, ap: float) -> None:
        try:
            if self._best.exists() and ap <= read_arrays(self._best, "score", "weights")[0]["AP"]:
                return
        except InputError as error:
            warnings.warn(f"{error}. Step {step} takes its place.", stacklevel=2)
        write_arrays(self._best, weights=weights, score={"AP": np.array(ap), "step": np.array(step)})

    def to_resume(self) -> Checkpoint | None:
        """The newest that is whole; None if none was ever saved."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return Checkpoint(step, *read_arrays(self._path(step), "weights", "optimizer"))
            except InputError as error:
                if step == steps[0]:
                    raise InputError(f"{error}, and {self._run} has no older checkpoint") from None
                warnings.warn(f"{error}. Falling back to the checkpoint before it.", stacklevel=2)
        return None

    def weights(self, which: str | int = "last") -> Arrays:
        """The weights of the "last" or the "best" checkpoint, or of a step's. A damaged one is an error."""
        return read_arrays(self._find(checkpoint_name(which)), "weights")[0]

    def keep_last_weights(self) -> None:
        """Drop the other checkpoints and the optimizer's state, if the last weights are whole."""
        paths = [self._path(step) for step in self.steps()]
        if not paths:
            return
        weights, optimizer = read_arrays(paths[-1], "weights", "optimizer")
        if optimizer:
            write_arrays(paths[-1], weights=weights)
        for path in (*paths[:-1], self._best):
            path.unlink(missing_ok=True)

    def _find(self, name: str) -> Path:
        paths = {step: self._path(step) for step in self.steps()}
        if name == "last":
            if not paths:
                raise InputError(f"{self._run} has no checkpoint yet")
            return paths[max(paths)]
        if name == "best":
            if not self._best.exists():
                raise InputError(
                    f"{self._run} has no best checkpoint: one is kept only with train.evaluate_every"
                )
            return self._best
        if int(name) not in paths and self._best.exists():
            paths.setdefault(int(read_arrays(self._best, "score")[0]["step"]), self._best)
        if int(name) not in paths:
            raise InputError(
                f"{self._run} has no checkpoint of step {name}. "
                f"It has: {', '.join(map(str, sorted(paths))) or 'none'}. "
                "train.checkpoint_every and train.keep_checkpoints say which are kept"
            )
        return paths[int(name)]

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step:07d}.npz"


def checkpoint_name(which: str | int) -> str:
    """One spelling of "last", "best" or a step."""
    name = str(which)
    if name.isdecimal():
        return str(int(name))
    if name not in ("last", "best"):
        raise InputError(f"checkpoint is 'last' or 'best', or the number of a step, not {which!r}")
    return name

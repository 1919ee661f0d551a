"""A run's checkpoints."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frcnn.disk.array_files import Arrays, read_arrays, write_arrays
from frcnn.errors import InputError


class Checkpoint(NamedTuple):
    step: int
    weights: Arrays
    optimizer: Arrays


def save_checkpoint(run: Path, checkpoint: Checkpoint, keep: int) -> None:
    """Older checkpoints go only once the new one is whole."""
    path = run / "checkpoints" / f"step-{checkpoint.step:07d}.npz"
    for leftover in path.parent.glob(".*.partial"):  # from a kill in mid-save
        leftover.unlink()
    write_arrays(path, weights=checkpoint.weights, optimizer=checkpoint.optimizer)
    for old in [older for step, older in _saved(run) if step <= checkpoint.step][keep:]:
        old.unlink()


def read_last(run: Path, with_optimizer: bool = True) -> Checkpoint | None:
    """The newest checkpoint that is whole; None if none was ever saved."""
    saved = _saved(run)
    for step, path in saved:
        try:
            weights, *optimizer = read_arrays(path, "weights", *["optimizer"] * with_optimizer)
            return Checkpoint(step, weights, optimizer[0] if optimizer else {})
        except InputError as error:
            if path == saved[-1][1]:
                raise InputError(f"{error}, and {run} has no older checkpoint") from None
            warnings.warn(f"{error}. Falling back to the checkpoint before it.", stacklevel=2)
    return None


def save_if_best(run: Path, step: int, weights: Arrays, ap: float) -> None:
    path = run / "checkpoints" / "best.npz"
    try:
        if path.exists() and ap <= read_arrays(path, "score", "weights")[0]["AP"]:
            return
    except InputError as error:
        warnings.warn(f"{error}. Step {step} takes its place.", stacklevel=2)
    write_arrays(path, weights=weights, score={"AP": np.array(ap), "step": np.array(step)})


def last_step(run: Path) -> int:
    """Of the newest checkpoint, or 0."""
    return max(saved_steps(run), default=0)


def saved_steps(run: Path) -> list[int]:
    return sorted(step for step, _ in _saved(run))


def keep_last_weights(run: Path) -> None:
    """Drop a finished run's other checkpoints and its optimizer's state, if its last weights are whole."""
    paths = [path for _, path in _saved(run)]
    if not paths:
        return
    weights, optimizer = read_arrays(paths[0], "weights", "optimizer")
    if optimizer:
        write_arrays(paths[0], weights=weights)
    for path in (*paths[1:], run / "checkpoints" / "best.npz"):
        path.unlink(missing_ok=True)


def checkpoint_name(which: str | int) -> str:
    """One spelling of "last", "best" or a step."""
    name = str(which)
    if name.isdecimal():
        return str(int(name))
    if name not in ("last", "best"):
        raise InputError(f"checkpoint is 'last' or 'best', or the number of a step, not {which!r}")
    return name


def read_weights(run: Path, which: str | int) -> Arrays:
    """Those of the "last" or the "best" checkpoint, or of the one that was saved at a step."""
    name, best = checkpoint_name(which), run / "checkpoints" / "best.npz"
    if name == "last":
        if (last := read_last(run, with_optimizer=False)) is None:
            raise InputError(f"{run} has no checkpoint yet")
        return last.weights
    if name == "best":
        if not best.exists():
            raise InputError(f"{run} has no best checkpoint: one is kept only with train.evaluate_every")
        return read_arrays(best, "weights")[0]
    paths = dict(_saved(run))
    if int(name) not in paths and best.exists():
        paths.setdefault(int(read_arrays(best, "score")[0]["step"]), best)
    if int(name) not in paths:
        raise InputError(
            f"{run} has no checkpoint of step {name}. "
            f"It has: {', '.join(map(str, sorted(paths))) or 'none'}. "
            "train.checkpoint_every and train.keep_checkpoints say which are kept"
        )
    return read_arrays(paths[int(name)], "weights")[0]


def _saved(run: Path) -> list[tuple[int, Path]]:
    """Newest first."""
    paths = run.glob(f"checkpoints/step-{'[0-9]' * 7}.npz")
    return sorted(((int(path.stem.removeprefix("step-")), path) for path in paths), reverse=True)

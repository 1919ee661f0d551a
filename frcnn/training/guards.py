"""Reasons to stop training early, and messages for them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import tensorflow as tf

from frcnn.errors import InputError, TrainingError
from frcnn.runs.folder import RunFolder
from frcnn.runs.log import Line

# A live rule has this many steps to carry anything. The first few may have no foreground proposal.
DEAD_ARM_STEPS = 100


class DeadArmWatch:
    """Refuses a live gradient rule that carries nothing, which would pass for a null result."""

    def __init__(self, carried: Mapping[str, str], steps: int, first_step: int, run: RunFolder) -> None:
        """`carried` gives, for each live group of settings, the start of its keys in the log."""
        self._deadline = min(DEAD_ARM_STEPS, steps)
        self._waiting = dict(carried) if first_step < self._deadline else {}
        for line in run.log() if self._waiting else ():
            if line["step"] <= first_step:
                self.check(line)

    def check(self, line: Line) -> None:
        self._waiting = {group: key for group, key in self._waiting.items() if not line[f"{key}_norm"]}
        if self._waiting and line["step"] >= self._deadline:
            group = min(self._waiting)
            target = "the RPN" if group == "gradient" else "the stage before"
            raise InputError(
                f"{group}.rule carried nothing to {target} in {line['step']} steps, so this run would only "
                f"repeat the rule stop. Check the rule, {group}.paths, {group}.losses and {group}.regions"
            )


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn the failures that a user can mend into short messages."""
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
        raise TrainingError(
            "Lost contact with another worker. Start the job again, on any number of workers, "
            "to resume from the last checkpoint"
        ) from None
    except tf.errors.ResourceExhaustedError:
        raise InputError(
            "The device ran out of memory. Set train.images_per_pass lower, and resume"
        ) from None


def not_finite(line: Line, losses: Sequence[str]) -> list[str]:
    """The loss terms that are not finite; failing those, whatever else is not."""
    for names in (losses, ("loss", "gradient_norm"), line):
        if found := [name for name in names if not math.isfinite(line.get(name) or 0)]:
            return [f"{name} is {line[name]}" for name in found]
    return ["a sum for the log has overflowed"]

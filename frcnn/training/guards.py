"""Reasons to stop training early, and messages for them."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from frcnn.config import Config
from frcnn.errors import InputError, TrainingError
from frcnn.runs.log import Line, read_log
from frcnn.training.losses import Losses

# A live rule has this many steps to carry anything. The first few may have no foreground proposal.
DEAD_ARM_STEPS = 100


class DeadArmWatch:
    """Refuses a live gradient rule that carries nothing, which would pass for a null result."""

    def __init__(self, config: Config, first_step: int, run: Path) -> None:
        self._rule, self._deadline = config.gradient.rule, min(DEAD_ARM_STEPS, config.train.steps)
        self._satisfied = not config.gradient.live or first_step >= self._deadline
        if not self._satisfied:
            self._satisfied = any(
                line["carried_norm"] for line in read_log(run) if line["step"] <= first_step
            )

    def check(self, line: Line) -> None:
        self._satisfied = self._satisfied or line["carried_norm"] > 0
        if not self._satisfied and line["step"] >= self._deadline:
            raise InputError(
                f"gradient.rule {self._rule} carried nothing to the RPN in {line['step']} steps, so this run "
                "would only repeat the rule stop. Check the rule, gradient.paths and gradient.regions"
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
    except (tf.errors.InvalidArgumentError, TypeError, ValueError) as error:
        # Only the text of an exception comes out of a PyFunc.
        if complaint := re.search(r"The rule [^{}\n]* must return .*, but returned .*", str(error)):
            raise InputError(f"gradient.rule: {complaint[0]}") from None
        raise


def not_finite(line: Line) -> list[str]:
    """The loss terms that are not finite; failing those, the gradients that are not."""
    for names in (Losses._fields, ("loss", "gradient_norm", "carried_norm")):
        if found := [name for name in names if not math.isfinite(line.get(name, 0))]:
            return [f"{name} is {line[name]}" for name in found]
    return []

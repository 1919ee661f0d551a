"""Reasons to stop training early: a signal, divergence, or a gradient arm that carries nothing."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from frcnn.runs.log import Line
from frcnn.training.losses import Losses

# A live rule has this many steps to carry anything. The first few may have no foreground proposal.
DEAD_ARM_STEPS = 100


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM in the list, so that the step can be saved. A second Ctrl-C is obeyed."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def not_finite(line: Line) -> list[str]:
    """The loss terms that are not finite; failing those, the gradients that are not."""
    for names in (Losses._fields, ("loss", "gradient_norm", "carried_norm")):
        if found := [name for name in names if not math.isfinite(line.get(name, 0))]:
            return [f"{name} is {line[name]}" for name in found]
    return []

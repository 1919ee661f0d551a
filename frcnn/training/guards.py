"""Reasons to stop training early: divergence, or a gradient arm that carries nothing."""

import math

from frcnn.runs.log import Line
from frcnn.training.losses import Losses

# A live rule has this many steps to carry anything. The first few may have no foreground proposal.
DEAD_ARM_STEPS = 100


def not_finite(line: Line) -> list[str]:
    """The loss terms that are not finite; failing those, the gradients that are not."""
    for names in (Losses._fields, ("loss", "gradient_norm", "carried_norm")):
        if found := [name for name in names if not math.isfinite(line.get(name, 0))]:
            return [f"{name} is {line[name]}" for name in found]
    return []

"""A backward rule that draws near misses towards their objects."""

import numpy as np

from frcnn.experiments.variants.charge import NEAR
from frcnn.method import (
    BACKGROUND,
)
from proposal.boxes import Floats
from proposal.layer import RuleContext, exact_rule


def pull(context: RuleContext, d_boxes: Floats, d_logits: Floats) -> tuple[Floats, Floats]:
    """A rule for the class loss: foreground keeps its push, a near miss's is reversed, and the rest go."""
    near_miss = (context.label == BACKGROUND) & (context.iou > NEAR)
    sign = (context.label > BACKGROUND).astype(np.float32) - near_miss
    return exact_rule(context, sign[:, None] * d_boxes, 0 * d_logits)

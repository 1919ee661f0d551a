"""A backward rule that keeps only the pushes that move a foreground proposal's sides towards its object."""

import numpy as np

from proposal.layer import exact_rule

RAMP_STEPS = 200


def towards_truth(context, d_boxes, d_logits):
    foreground = context.label >= 0
    way = np.zeros_like(d_boxes)
    way[foreground] = context.truth[context.match[foreground]] - context.proposals.boxes[foreground]
    helpful = -d_boxes * way > 0  # a step goes against the gradient
    strength = min((context.step + 1) / RAMP_STEPS, 1)
    return exact_rule(context, strength * helpful * d_boxes, 0 * d_logits)

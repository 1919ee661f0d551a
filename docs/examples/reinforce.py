"""Sample the proposals by Gumbel top-k, and train the objectness by REINFORCE on how well they cover objects.

    --set method.name=reinforce:GumbelTopK --set gradient.rule=reinforce:reinforce

The rule runs once in each backward pass, whatever the head's losses send it.
"""

import numpy as np
from scipy.special import logsumexp

import frcnn
from proposal import Choice, choose_by_nms
from proposal.boxes import iou


def draw_orders(logits, draws, rng):
    """Sorting under Gumbel noise is sampling without replacement, in proportion to exp(logit)."""
    return np.argsort(-(logits + rng.gumbel(size=(draws, len(logits)))), axis=1)


class GumbelTopK(frcnn.Method):
    """In training the head gets NMS's survivors in a sampled order. The rule is told of further draws."""

    def __init__(self, draws=16):
        self.draws = draws

    def choose_proposals(self, candidates, config, training):
        survivors = choose_by_nms(candidates, config)
        if not training:
            return survivors
        orders = survivors[draw_orders(candidates.logits[survivors], self.draws, candidates.rng)]
        return Choice(orders[0], notes=orders)


def slope_of_log_probability(logits, order, first):
    """For each of `logits`, of drawing the `first` rows of `order` one by one from all of its rows."""
    slope = np.zeros(len(logits))
    for place in range(min(first, len(order))):
        left = order[place:]
        slope[left] -= np.exp(logits[left] - logsumexp(logits[left]))
        slope[order[place]] += 1
    return slope


def reinforce(context, d_boxes, d_logits, first=5):
    """The loss is minus each object's best IoU among the first few. The other draws are the baseline."""
    candidates, orders = context.candidates, context.choice.notes
    if not (len(context.truth) and orders.size):
        return None, None
    overlaps = iou(context.truth, candidates.boxes)
    losses = -overlaps[:, orders[:, :first]].max(axis=2).mean(axis=0)
    slopes = np.array([slope_of_log_probability(candidates.logits, order, first) for order in orders])
    d_anchors = np.zeros_like(context.logits)
    d_anchors[candidates.anchor_index] = (losses - losses.mean()) @ slopes / (len(orders) - 1)
    return d_anchors, None

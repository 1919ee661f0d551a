"""The proposal layer's backward pass: none, the built-in rules, and a rule of one's own."""

import tensorflow as tf

from proposal import ProposalConfig
from proposal.layer import ProposalLayer, exact_rule


def shift_only(context, d_boxes, d_logits):
    """Let the loss move proposals, but not resize them."""
    d_logits, d_deltas = exact_rule(context, d_boxes, d_logits)
    d_deltas[:, 2:] = 0
    return d_logits, d_deltas


anchors = tf.constant([[10.0, 10, 30, 50]])  # Its lower edge is below the 40 x 40 image.
logits, deltas = tf.Variable(tf.zeros((1, 1))), tf.Variable(tf.zeros((1, 1, 4)))
for rule in ("stop", "exact", "straight_through", shift_only):
    layer = ProposalLayer(ProposalConfig(), gradient=rule)
    with tf.GradientTape() as tape:
        proposals = layer(logits, deltas, anchors, [[40, 40]])
        loss = tf.reduce_sum(proposals.boxes[0, 0, 2:])  # x2 + y2
    gradient = tape.gradient(loss, deltas)
    print(f"{getattr(rule, '__name__', rule)}:", gradient if gradient is None else gradient[0, 0].numpy())

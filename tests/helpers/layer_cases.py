"""Inputs shared by the proposal layer's tests."""

import numpy as np
import tensorflow as tf

from proposal import ProposalConfig

CONFIG = ProposalConfig(pre_nms_top_n=30, post_nms_top_n=48)
LEVELS = [40, 20]
SIGNATURE = [
    tf.TensorSpec([None, None]),
    tf.TensorSpec([None, None, 4]),
    tf.TensorSpec([None, 4]),
    tf.TensorSpec([None, 2], tf.int32),
    tf.TensorSpec([2], tf.int32),
]


def rpn_outputs(seed=0, images=2):
    """Logits, deltas, anchors and image sizes that lead to clipped boxes, capped sizes and padding."""
    rng, count = np.random.default_rng(seed), sum(LEVELS)
    centres, halves = rng.uniform(0, 90, (count, 2)), rng.uniform(4, 25, (count, 2))
    logits, deltas = rng.normal(size=(images, count)), rng.normal(0, 0.3, (images, count, 4))
    # So small that it stays inside the image at the cap, where the clip would otherwise hide the cap.
    centres[0], halves[0], logits[:, 0], deltas[:, 0, 2:] = 30, 0.25, 5, [4.5, 3]
    anchors = np.concatenate([centres - halves, centres + halves], axis=1)
    sizes = rng.integers(50, 90, (images, 2)).astype(np.int32)
    return np.float32(logits), np.float32(deltas), np.float32(anchors), sizes


def loss(found):
    """A fixed linear function of every row, padding included."""
    weights = np.random.default_rng(1).normal(size=(found.boxes.shape[1], 5)).astype(np.float32)
    return tf.reduce_sum(found.boxes * weights[:, :4]) + tf.reduce_sum(found.logits * weights[:, 4])


def gradients(layer, logits, deltas, *others):
    sources = [tf.convert_to_tensor(logits), tf.convert_to_tensor(deltas)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        value = loss(layer(*sources, *others))
    return tape.gradient(value, sources)

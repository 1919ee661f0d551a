"""Batches and detectors for tests of the network."""

import numpy as np
import tensorflow as tf

from frcnn.data.batches import Batch, make_batch
from frcnn.data.plan import Planner
from frcnn.data.scenes import generate
from frcnn.training.backward import differentiate, record
from frcnn.training.forward import training_layer
from frcnn.training.losses import Losses


def scene_batch(config, images=2):
    examples = generate("val").examples[:8]
    return Batch(
        *map(tf.constant, make_batch(examples, Planner(examples, config.train)(0), range(images), 0, 0))
    )


def truth_batch(boxes, labels=None, crowd=None):
    """One image's truth, with no pixels."""
    boxes = np.reshape(boxes, (1, -1, 4)).astype(np.float32)
    crowd = np.zeros(boxes.shape[:2], bool) if crowd is None else np.array([crowd])
    labels = np.zeros(boxes.shape[:2], np.int32) if labels is None else np.array([labels], np.int32)
    real = boxes[..., 2] > boxes[..., 0]
    return Batch(None, None, *map(tf.constant, (boxes, labels, real & ~crowd, crowd, [[1, 2]])))


def gradients(detector, batch, config, losses=Losses._fields, step=0):
    """The gradient by weight name, what was carried, and the forward pass."""
    weights = detector.trained_weights()
    recorded = record(detector, training_layer(config), batch, config)
    found, carried = differentiate(recorded, losses, list(weights.values()), batch, tf.constant(step), config)
    named = {
        name: g if g is None else tf.convert_to_tensor(g).numpy()
        for name, g in zip(weights, found, strict=True)
    }
    return named, carried, recorded.result

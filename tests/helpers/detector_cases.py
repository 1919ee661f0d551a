"""Batches and detectors for tests of the network."""

import numpy as np
import tensorflow as tf

from frcnn.batches.batch import Batch, make_batch
from frcnn.batches.plan import Planner
from frcnn.data.scenes import generate
from frcnn.method import Method
from frcnn.method.backward import Recording
from frcnn.method.forward import forward


def scene_batch(config, images=2):
    examples = generate("val").examples[:8]
    batch = make_batch(examples, Planner(examples, config.train)(0), range(images), 0, 0)
    return tf.nest.map_structure(tf.constant, batch)


def truth_batch(boxes, labels=None, crowd=None):
    """One image's truth, with no pixels."""
    boxes = np.reshape(boxes, (1, -1, 4)).astype(np.float32)
    crowd = np.zeros(boxes.shape[:2], bool) if crowd is None else np.array([crowd])
    labels = np.zeros(boxes.shape[:2], np.int32) if labels is None else np.array([labels], np.int32)
    real = boxes[..., 2] > boxes[..., 0]
    return Batch(None, None, *map(tf.constant, (boxes, labels, real & ~crowd, crowd, [[1, 2]])))


def plain_method(detector, config):
    """Faster R-CNN on an existing network."""
    method = Method()
    method.detector, method.settings = detector, config
    return method


def gradients(detector, batch, config, losses=None, step=0):
    return method_gradients(plain_method(detector, config), batch, losses, step)


def method_gradients(method, batch, losses=None, step=0):
    """The gradient by weight name, what was carried across each cut, and the recorded pass."""
    weights = method.detector.trained_weights()
    recording = Recording(method, batch, tf.constant(step))
    found, carried = recording.gradients(losses or recording.losses, list(weights.values()))
    named = {
        name: g if g is None else tf.convert_to_tensor(g).numpy()
        for name, g in zip(weights, found, strict=True)
    }
    return named, carried, recording


def plain_losses(method, batch):
    """With no cut severed, so that a tape around this differentiates straight through."""
    return method.losses(forward(method, batch, tf.constant(0))[0])

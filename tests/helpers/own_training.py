"""Augmentations, optimizers, schedules, backbones and methods, as a researcher would write them."""

import keras
import numpy as np
import tensorflow as tf

import frcnn
from frcnn.method import HeadOutputs


def unchanged(sample, rng, draw):
    return sample


def noisy(sample, rng, draw):
    sample.image[:] //= 2  # in place
    return sample._replace(image=sample.image + rng.integers(50, size=sample.image.shape, dtype=np.uint8))


def beside_another(sample, rng, draw):
    """Twice as wide."""
    other, width = draw(), sample.image.shape[1]
    image = np.zeros((max(len(sample.image), len(other.image)), width + other.image.shape[1], 3), np.uint8)
    image[: len(sample.image), :width], image[: len(other.image), width:] = sample.image, other.image
    boxes = np.vstack([sample.boxes, np.add(other.boxes, [width, 0, width, 0])])
    return frcnn.TrainingSample(image, boxes, [*sample.labels, *other.labels], [*sample.crowd, *other.crowd])


def replaced(sample, rng, draw, **fields):
    return sample._replace(**fields)


def forgetful(sample, rng, draw):
    sample.image[:] = 0


def unseeded(sample, rng, draw):
    return noisy(sample, np.random.default_rng(), draw)


def linear(progress):
    return 1 - progress


def negative(progress):
    return -1


def by_part(learning_rate, weight_decay, slow="backbone.*", rest="*"):
    sgd = keras.optimizers.SGD
    return {
        slow: sgd(learning_rate / 10, weight_decay=weight_decay),
        "*.bias": sgd(learning_rate),
        rest: sgd(learning_rate, weight_decay=weight_decay),
    }


def scheduled():
    return keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 10))


class Unseeded(keras.layers.Layer):
    """It draws as ConvNeXt's stochastic depth does."""

    def call(self, x, training=False):
        return x * keras.random.uniform((), 0.5, 1.5) if training else x


def _backbone(layer):
    x = images = keras.Input((None, None, 3))
    maps = []
    for _ in range(5):
        x = keras.layers.Conv2D(8, 3, 2, "same", activation="relu", kernel_initializer="he_normal")(x)
        maps.append(x := layer()(x))
    return keras.Model(images, maps[1:])


def with_dropout():
    return _backbone(lambda: keras.layers.Dropout(0.3))


def with_unseeded_noise():
    return _backbone(Unseeded)


def with_batch_norm():
    return _backbone(keras.layers.BatchNormalization)


class Running(frcnn.Method):
    """Follows the number of objects in an image, and counts the steps in a branch."""

    def build(self):
        self.objects = keras.Variable(0.0, trainable=False)
        self.even_steps = keras.Variable(0, dtype="int64", trainable=False)

    def losses(self, forward):
        losses = super().losses(forward)
        losses["head_box"] *= 1 + self.objects
        counts = tf.reduce_sum(tf.cast(forward.batch.is_object, tf.float32), axis=1)
        self.objects.assign(0.5 * self.objects + 0.5 * tf.reduce_mean(counts))

        def count():
            self.even_steps.assign_add(1)

        tf.cond(forward.step % 2 == 0, count, lambda: None)
        return losses


class Printing(frcnn.Method):
    def losses(self, forward):
        print("step", forward.step.numpy())
        return super().losses(forward)

    def detections(self, predictions, proposals, size):
        print("size", size.numpy())
        return super().detections(predictions, proposals, size)


class Faulty(frcnn.Method):
    def losses(self, forward):
        return 1 / 0


class ScoredByLeftEdge(frcnn.Method):
    """Each region is scored by a value that a mirror changes. `way` says how the head hands that on."""

    def __init__(self, way):
        self.way = way

    def predict(self, pyramid, regions, stage):
        outputs = super().predict(pyramid, regions, stage)
        if self.way == "self":
            self.left = regions[..., 0]
        return HeadOutputs(*outputs, {"left": regions[..., 0]}) if self.way == "extras" else outputs

    def detections(self, predictions, proposals, size):
        head = predictions["head"]
        if self.way == "not at all":
            return super().detections(predictions, proposals, size)
        left = self.left if self.way == "self" else head.extras["left"]
        head = head._replace(logits=head.logits + left[..., None] * [0.01, 0, 0, 0, 0])
        return super().detections({"head": head}, proposals, size)

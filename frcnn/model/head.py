"""The box head: pooled features to class logits and a box for each class."""

import tensorflow as tf

from frcnn.model.layers import Dense, Module
from frcnn.model.resnet import Stage, stage_channels
from frcnn.settings.model import ModelSettings

# The head's deltas are small, so it predicts them multiplied by these.
DELTA_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


class Head(Module):
    """Two hidden layers, or the ResNet's last stage, and then the two predictors."""

    def __init__(self, settings: ModelSettings, inputs: int, classes: int, seed: int) -> None:
        super().__init__("head")
        self.classes = classes
        self.stage = Stage("head", settings.backbone, 4, seed) if settings.head == "last_stage" else None
        if self.stage is not None:
            width, self.hidden = stage_channels(settings.backbone)[-1], []
        else:
            width = settings.head_width
            self.hidden = [
                Dense("head.fc1", (settings.roi_size**2 * inputs, width), seed, gain=1 / 3),
                Dense("head.fc2", (width, width), seed, gain=1 / 3),
            ]
        self.logits = Dense("head.logits", (width, classes + 1), seed, std=0.01)
        self.deltas = Dense("head.deltas", (width, classes * 4), seed, std=0.001)

    def call(self, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For N regions, float32 logits (N, C + 1) with the background last, and deltas (N, C, 4)."""
        if self.stage is not None:
            x = tf.reduce_mean(self.stage(pooled), axis=(1, 2))
        else:
            x = tf.reshape(pooled, [-1, pooled.shape[1:].num_elements()])
        for layer in self.hidden:
            x = tf.nn.relu(layer(x))
        x = tf.cast(x, tf.float32)
        return self.logits(x), tf.reshape(self.deltas(x), [-1, self.classes, 4])

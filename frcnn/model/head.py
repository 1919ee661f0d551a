"""The box head: pooled features to class logits and a box for each class."""

import tensorflow as tf

from frcnn.model import vgg
from frcnn.model.layers import Dense, Module
from frcnn.model.precision import compute_dtype
from frcnn.model.resnet import Stage, stage_channels
from frcnn.model.roi_align import Pooled
from frcnn.settings.model import ModelSettings

# The head's deltas are small, so it predicts them multiplied by these.
DELTA_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


class Head(Module):
    """Two hidden layers, or the backbone's last stage, and then the two predictors."""

    def __init__(
        self, settings: ModelSettings, inputs: tuple[int, int], classes: int, seed: int, name: str = "head"
    ) -> None:
        """`inputs` are the channels of the pooled grid, and of the summary."""
        super().__init__(name)
        self.classes, self.precision = classes, compute_dtype(settings)
        self.stage = None
        if settings.head == "last_stage" and settings.backbone != "vgg16":
            self.stage = Stage(name, settings.backbone, 4, seed)
            width, self.hidden = stage_channels(settings.backbone)[-1], []
        else:
            width, first = (vgg.HEAD_WIDTH, 6) if settings.head == "last_stage" else (settings.head_width, 1)
            self.hidden = [
                Dense(f"{name}.fc{first}", (settings.roi_size**2 * inputs[0], width), seed, gain=1 / 3),
                Dense(f"{name}.fc{first + 1}", (width, width), seed, gain=1 / 3),
            ]
        self.logits = Dense(f"{name}.logits", (width, classes + 1), seed, std=0.01)
        self.boxes = classes if settings.class_boxes else 1
        self.deltas = Dense(f"{name}.deltas", (width, self.boxes * 4), seed, std=0.001)
        # A linear probe of the backbone, which can tell a class from a few examples.
        self.summary = (
            Dense(f"{name}.summary", (inputs[1], classes + 1), seed, std=0.001)
            if settings.roi_summary
            else None
        )

    def call(self, pooled: Pooled) -> tuple[tf.Tensor, tf.Tensor]:
        """Float32 logits (B, R, C + 1) and deltas (B, R, C, 4)."""
        grid, summary = pooled
        images, x = grid.shape[0], self.features(grid)
        logits, deltas = self.logits(x), tf.reshape(self.deltas(x), [images, -1, self.boxes, 4])
        if self.summary is not None:
            logits += self.summary(tf.reshape(summary, [-1, self.summary.kernel.shape[0]]))
        if self.boxes < self.classes:
            deltas = tf.tile(deltas, [1, 1, self.classes, 1])
        return tf.reshape(logits, [images, -1, self.classes + 1]), deltas

    def features(self, grid: tf.Tensor) -> tf.Tensor:
        """Float32 (B * R, D): the last hidden layer's output for the pooled grids."""
        x = tf.cast(tf.reshape(grid, [-1, *grid.shape[2:]]), self.precision)
        if self.stage is not None:
            x = tf.reduce_mean(self.stage(x), axis=(1, 2))
        else:
            x = tf.reshape(x, [-1, x.shape[1:].num_elements()])
        for layer in self.hidden:
            x = tf.nn.relu(layer(x))
        return tf.cast(x, tf.float32)

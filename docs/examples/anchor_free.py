"""A first stage without anchors, after FCOS (Tian et al., 2019): a cell gives its distance to four sides."""

import keras
import tensorflow as tf

import frcnn
from frcnn.method import BACKGROUND, Labels, RPNOutputs, mean_over_sample
from proposal.tf_boxes import area, iou


class AnchorFree(frcnn.Method):
    def build(self):
        channels = self.settings.model.channels
        hidden = keras.layers.Conv2D(channels, 3, padding="same", activation="relu")
        self.tower = keras.Sequential([hidden, keras.layers.Conv2D(5, 1, kernel_initializer="zeros")])
        self.tower.build((None, None, None, channels))
        self.tower.trainable = "rpn" not in self.settings.train.freeze

    def score_anchors(self, features):
        outputs, points, strides = [], [], []
        for level, stride in zip(features.maps, self.settings.model.strides, strict=True):
            outputs.append(tf.reshape(self.tower(level), [level.shape[0], -1, 5]))
            x, y = tf.meshgrid(tf.range(tf.shape(level)[2]), tf.range(tf.shape(level)[1]))
            points.append(
                (tf.cast(tf.reshape(tf.stack([x, y], axis=-1), [-1, 2]), tf.float32) + 0.5) * stride
            )
            strides.append(tf.ones_like(points[-1][:, 0]) * stride)
        level_sizes = [tf.shape(level)[0] for level in points]
        outputs, points, strides = tf.concat(outputs, 1), tf.concat(points, 0), tf.concat(strides, 0)
        reach = 2 * strides[:, None] * tf.exp(outputs[..., 1:])
        boxes = tf.concat([points - reach[..., :2], points + reach[..., 2:]], axis=-1)
        extras = {"points": points, "strides": strides}
        return RPNOutputs(outputs[..., 0], boxes=boxes, level_sizes=level_sizes, extras=extras)

    def label_anchors(self, rpn, batch):
        """A cell belongs to the smallest object that suits its level and has its centre near."""
        points, strides, truth = rpn.extras["points"], rpn.extras["strides"], batch.boxes[:, :, None]
        distances = tf.concat([points - truth[..., :2], truth[..., 2:] - points], axis=-1)  # (B, G, A, 4)
        off_centre = tf.reduce_max(tf.abs(distances[..., :2] - distances[..., 2:]), axis=-1) / 2
        farthest = tf.reduce_max(distances, axis=-1)
        too_large = (farthest > 4 * strides) & (strides < tf.reduce_max(strides))
        too_small = (farthest <= 2 * strides) & (strides > tf.reduce_min(strides))
        inside = (tf.reduce_min(distances, axis=-1) > 0) & (off_centre <= 1.5 * strides)
        fits = inside & ~too_large & ~too_small & batch.is_object[..., None]
        match = tf.argmin(tf.where(fits, area(truth), float("inf")), axis=1)
        overlap = iou(rpn.boxes(), tf.gather(batch.boxes, match, batch_dims=1))
        classes = tf.gather(batch.labels, match, batch_dims=1)
        return Labels(match, overlap, tf.where(tf.reduce_any(fits, axis=1), classes, BACKGROUND))

    def losses(self, forward):
        """The box loss is 1 - IoU, at the positive cells of the sample."""
        sample = forward.anchors
        misfit = 1 - iou(tf.gather(forward.rpn.boxes(), sample.index, batch_dims=1), sample.truth)
        return super().losses(forward) | {"rpn_box": 4 * mean_over_sample(misfit, sample, sample.positive)}

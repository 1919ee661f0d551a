"""IoU-Net (Jiang et al., 2018): a branch predicts a box's IoU, by which detections are refined and ranked."""

import keras
import tensorflow as tf

import frcnn
from frcnn.method import HeadOutputs, ScoredBoxes, mean_over_sample, score_boxes, suppress
from proposal.tf_boxes import clip, iou


class IoUNet(frcnn.Method):
    def __init__(self, refinements=3, step=0.02):
        super().__init__()
        self.refinements, self.step = refinements, step

    def build(self):
        model, dense = self.settings.model, keras.layers.Dense
        self.branch = keras.Sequential([dense(128, "relu"), dense(128, "relu"), dense(1)])
        self.branch.build((None, None, model.roi_size**2 * model.channels))

    def quality(self, pooled):
        """(B, R): the logit of each region's IoU with its object."""
        images, size = pooled.grid.shape[0], pooled.grid.shape[2:].num_elements()
        return self.branch(tf.reshape(pooled.grid, [images, -1, size]))[..., 0]

    def predict(self, pyramid, regions, stage):
        pooled = pyramid.pool(regions)
        return HeadOutputs(*self.detector.head(pooled), extras={"quality": self.quality(pooled)})

    def losses(self, forward):
        """The branch learns on the positive regions, and on jittered copies of their objects' boxes."""
        _, sample, prediction = forward.stages["head"]
        noise = tf.reshape(
            self.random(forward.batch, 4 * sample.boxes.shape[1], "jitter"), sample.boxes.shape
        )
        jittered = sample.truth + 0.4 * (noise - 0.5) * sides(sample.truth)
        logits = prediction.extras["quality"], self.quality(prediction.pyramid.pool(jittered))
        errors = sum(
            tf.nn.sigmoid_cross_entropy_with_logits(tf.stop_gradient(iou(boxes, sample.truth)), predicted)
            for boxes, predicted in zip((sample.boxes, jittered), logits, strict=True)
        )
        return super().losses(forward) | {"quality": mean_over_sample(errors, sample, sample.positive)}

    def detections(self, predictions, proposals, size):
        prediction = predictions["head"]
        boxes, scores, labels = score_boxes(prediction, size, self.settings.test.min_score)
        boxes, quality = self.refined(boxes[None], prediction.pyramid)
        scored = ScoredBoxes(clip(boxes[0], size), scores * tf.sigmoid(quality[0]), labels)
        return suppress(scored, self.settings, self.detector.portable)

    def refined(self, boxes, pyramid):
        """Gradient ascent on the predicted IoU. A box keeps a move only if that rises."""
        for _ in range(self.refinements):
            with tf.GradientTape() as tape:
                tape.watch(boxes)
                quality = self.quality(pyramid.pool(boxes))
            slope = tape.gradient(quality, boxes) * sides(boxes)
            moved = boxes + self.step * sides(boxes) * tf.math.l2_normalize(slope, axis=-1)
            boxes = tf.where((self.quality(pyramid.pool(moved)) > quality)[..., None], moved, boxes)
        return boxes, self.quality(pyramid.pool(boxes))


def sides(boxes):
    """(..., 4): each box's width and height, twice."""
    return tf.concat([boxes[..., 2:] - boxes[..., :2]] * 2, axis=-1)

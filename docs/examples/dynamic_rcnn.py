"""Dynamic R-CNN (Zhang et al., 2020): the head's IoU threshold and its smooth L1 follow the proposals.

The paper sets both every 100 steps, from what it has collected. Here each is a running mean over the images.
"""

import keras
import tensorflow as tf

import frcnn
from frcnn.method import label_by_iou, mean_over_sample, smooth_l1
from proposal.tf_boxes import encode


class DynamicRCNN(frcnn.Method):
    def __init__(self, iou_rank=8, error_rank=4, momentum=0.98):
        super().__init__()
        self.iou_rank, self.error_rank, self.momentum = iou_rank, error_rank, momentum

    def build(self):
        self.threshold = keras.Variable(0.4, trainable=False)
        self.beta = keras.Variable(1.0, trainable=False)

    def label_regions(self, boxes, batch, stage):
        return label_by_iou(boxes, batch, self.threshold.value)

    def losses(self, forward):
        proposals, sample, prediction = forward.stages["head"]
        targets = encode(sample.truth, sample.boxes, sample.positive) * [10.0, 10.0, 5.0, 5.0]
        errors = self.beta * smooth_l1((prediction.deltas_for(sample.label) - targets) / self.beta, 1.0)
        losses = super().losses(forward) | {"head_box": mean_over_sample(errors, sample, sample.positive)}

        overlaps = tf.where(proposals.valid, label_by_iou(proposals.boxes, forward.batch, 0.5).iou, 0.0)
        self.follow(self.threshold, tf.maximum(tf.math.top_k(overlaps, self.iou_rank).values[:, -1], 0.4))
        # The ground-truth boxes among the regions have an offset of 0, and say nothing of the proposals.
        is_proposed = sample.positive & sample.pick(proposals.valid, False)
        offsets = tf.where(is_proposed, tf.reduce_mean(tf.abs(targets[..., :2]), axis=-1), 1.0)
        self.follow(self.beta, tf.clip_by_value(tf.sort(offsets)[:, self.error_rank - 1], 0.01, 1.0))
        return losses

    def follow(self, statistic, of_each_image):
        statistic.assign(self.momentum * statistic + (1 - self.momentum) * tf.reduce_mean(of_each_image))

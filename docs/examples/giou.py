"""Train the head's boxes by generalised IoU (Rezatofighi et al., 2019) in place of L1."""

import tensorflow as tf

import frcnn
from frcnn.method import mean_over_sample
from proposal.tf_boxes import area, intersection


def giou(a, b):
    """IoU, less the share of the smallest box around both that neither covers."""
    shared = intersection(a, b)
    union = area(a) + area(b) - shared
    hull = area(tf.concat([tf.minimum(a, b)[..., :2], tf.maximum(a, b)[..., 2:]], axis=-1))
    return tf.math.divide_no_nan(shared, union) - tf.math.divide_no_nan(hull - union, hull)


class GIoU(frcnn.Method):
    def __init__(self, weight=10.0):
        super().__init__()
        self.weight = weight

    def losses(self, forward):
        _, sample, prediction = forward.stages["head"]
        misfit = 1 - giou(prediction.boxes(sample.label), sample.truth)
        loss = self.weight * mean_over_sample(misfit, sample, where=sample.positive)
        return super().losses(forward) | {"head_box": loss}

"""Label anchors by ATSS (Zhang et al., 2020): an object takes its IoU threshold from the anchors near it."""

import tensorflow as tf

import frcnn
from frcnn.method import BACKGROUND, Labels
from proposal.tf_boxes import iou


def centres(boxes):
    return (boxes[..., :2] + boxes[..., 2:]) / 2


class ATSS(frcnn.Method):
    def __init__(self, nearest=9):
        self.nearest = nearest

    def label_anchors(self, rpn, batch):
        truth, points = batch.boxes[:, :, None], centres(rpn.anchors)
        overlaps = iou(truth, rpn.anchors)  # (B, G, A)

        # An object's candidates are the anchors nearest to its centre, on each level.
        distances = tf.reduce_sum((centres(truth) - points) ** 2, axis=-1)
        candidates = []
        for level in tf.split(distances, rpn.level_sizes, axis=-1, num=len(rpn.features.maps)):
            count = tf.shape(level)[-1]
            nearest = tf.math.top_k(-level, tf.minimum(self.nearest, count)).indices
            candidates.append(tf.reduce_sum(tf.one_hot(nearest, count), axis=-2))
        candidate = tf.concat(candidates, axis=-1)

        # Its threshold is the mean of their IoUs, plus their standard deviation.
        count = tf.reduce_sum(candidate, axis=-1, keepdims=True)
        mean = tf.reduce_sum(candidate * overlaps, axis=-1, keepdims=True) / count
        variance = tf.reduce_sum(candidate * (overlaps - mean) ** 2, axis=-1, keepdims=True) / (count - 1)
        inside = tf.reduce_all((points > truth[..., :2]) & (points < truth[..., 2:]), axis=-1)
        positive = (
            (candidate > 0) & (overlaps >= mean + tf.sqrt(variance)) & inside & batch.is_object[..., None]
        )

        # An anchor that several objects want goes to the one that it overlaps most.
        wanted = tf.where(positive, overlaps, 0.0)
        match, best = tf.argmax(wanted, axis=1), tf.reduce_max(wanted, axis=1)
        classes = tf.gather(batch.labels, match, batch_dims=1)
        return Labels(match, best, tf.where(best > 0, classes, BACKGROUND))

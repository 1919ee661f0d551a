"""Sparse R-CNN (Sun et al., 2021): a few learnt boxes and features, refined in stages, with no RPN or NMS.

It is small enough for the demo, and has a softmax in place of the focal loss. sparse_rcnn.yaml is its recipe.
"""

import keras
import numpy as np
import tensorflow as tf
from giou import giou
from scipy.optimize import linear_sum_assignment

import frcnn
from frcnn.method import BACKGROUND, IGNORED, HeadOutputs, RPNOutputs, Sample, score_boxes

WIDTH, DYNAMIC = 96, 16  # of a proposal's feature, and of the layer that it generates


class DynamicHead(keras.layers.Layer):
    """The proposals attend to one another, and then each generates the weights that read its own region."""

    def __init__(self, channels, classes):
        super().__init__()
        self.channels, self.classes = channels, classes
        self.attention = keras.layers.MultiHeadAttention(4, WIDTH // 4)
        self.generate = keras.layers.Dense(channels * DYNAMIC)
        self.read = keras.Sequential([keras.layers.Dense(256, "relu"), keras.layers.Dense(WIDTH)])
        self.hidden = keras.layers.Dense(256, "relu")
        self.norms = [keras.layers.LayerNormalization() for _ in range(3)]
        self.logits = keras.layers.Dense(classes + 1)
        self.deltas = keras.layers.Dense(4, kernel_initializer="zeros")

    def call(self, grid, features):
        rows = features.shape[:2]
        features = self.norms[0](features + self.attention(features, features))
        kernels = tf.reshape(self.generate(features), [*rows, self.channels, DYNAMIC])
        filtered = tf.nn.relu(self.norms[1](tf.reshape(grid, [*rows, -1, self.channels]) @ kernels))
        features = self.norms[2](features + self.read(tf.reshape(filtered, [*rows, -1])))
        hidden = self.hidden(features)
        deltas = tf.tile(self.deltas(hidden)[:, :, None], [1, 1, self.classes, 1])
        return self.logits(hidden), deltas, features


class SparseRCNN(frcnn.Method):
    stages = ("head", "second", "third")

    def build(self):
        model, count = self.settings.model, self.settings.proposals.post_nms_top_n
        # Centres and sizes, as the logits of shares of the image, so that every box keeps an area.
        self.boxes = keras.Variable(
            keras.random.uniform((count, 4), -1.5, 1.5) * [1, 1, 0, 0] - [0, 0, 0.7, 0.7]
        )
        self.features = keras.Variable(keras.random.normal((count, WIDTH)))
        self.heads = {stage: DynamicHead(model.channels, self.detector.classes) for stage in self.stages}
        for head in self.heads.values():
            head(tf.zeros((1, count, model.roi_size, model.roi_size, model.channels)), self.features[None])

    def score_anchors(self, features):
        centres, sizes = tf.split(tf.sigmoid(self.boxes), 2, axis=-1)
        shares = tf.concat([centres - sizes / 2, centres + sizes / 2], axis=-1)
        boxes = shares * corners(features.image_sizes)
        return RPNOutputs(-tf.cumsum(tf.ones_like(boxes[..., 0]), axis=1), boxes=boxes)

    def choose_proposals(self, candidates, config, training):
        return np.argsort(-candidates.logits)  # all of them, in the order of their features

    def sample_regions(self, proposals, batch, stage):
        """Every proposal. Which is matched to an object is decided in the loss."""
        zeros = tf.zeros_like(proposals.anchor_index, tf.int64)
        rows, label = (
            tf.cumsum(zeros + 1, axis=1, exclusive=True),
            tf.where(proposals.valid, zeros + BACKGROUND, IGNORED),
        )
        return Sample(rows, proposals.boxes, proposals.boxes, zeros, tf.cast(zeros, tf.float32), label)

    def predict(self, pyramid, regions, stage):
        if pyramid.previous:
            features = tf.gather(pyramid.previous["features"], pyramid.rows, batch_dims=1)
        else:
            features = tf.gather(self.features, pyramid.rows)
        logits, deltas, features = self.heads[stage](pyramid.pool(regions).grid, features)
        return HeadOutputs(logits, deltas, extras={"features": features})

    def losses(self, forward):
        return {name: set_loss(stage.prediction, forward.batch) for name, stage in forward.stages.items()}

    def detections(self, predictions, proposals, size):
        scored = score_boxes(predictions["third"], size, self.settings.test.min_score)
        return scored.at(tf.argsort(-scored.scores)[: self.settings.test.max_detections])


def corners(sizes):
    """(B, 1, 4): each image's width and height, twice."""
    return tf.cast(tf.gather(sizes, [1, 0, 1, 0], axis=1), tf.float32)[:, None]


def set_loss(prediction, batch):
    """Each object is given to one proposal, at the least total cost. The other proposals are background."""
    boxes, truth = prediction.boxes()[:, :, None], batch.boxes[:, None]  # which broadcast to (B, R, G, 4)
    distance = tf.reduce_sum(tf.abs(boxes - truth) / corners(batch.sizes)[:, None], axis=-1)
    box_cost = 5 * distance + 2 * (1 - giou(boxes, truth))
    log_scores = tf.nn.log_softmax(prediction.logits)
    of_truth = tf.gather(log_scores, batch.labels, axis=2, batch_dims=1)
    cost = tf.stop_gradient(box_cost - 2 * tf.exp(of_truth))
    matched = tf.numpy_function(match, [cost, batch.is_object], tf.float32, stateful=False)
    matched = tf.reshape(matched, tf.shape(cost))
    background = -log_scores[..., -1] * (1 - tf.reduce_sum(matched, axis=2))
    sums = tf.reduce_sum(matched * (box_cost - 2 * of_truth), axis=[1, 2]) + 0.5 * tf.reduce_sum(
        background, axis=1
    )
    return tf.reduce_sum(sums / tf.maximum(tf.reduce_sum(matched, axis=[1, 2]), 1))


def match(cost, is_object):
    """(B, R, G): 1 where the Hungarian algorithm pairs a proposal with an object."""
    matched = np.zeros_like(cost)
    for image, objects in enumerate(map(np.flatnonzero, is_object)):
        rows, columns = linear_sum_assignment(np.nan_to_num(cost[image][:, objects]))
        matched[image, rows, objects[columns]] = 1
    return matched

"""Methods, rules and callbacks that a user might write, sound and otherwise."""

import keras
import numpy as np
import tensorflow as tf

import frcnn
from frcnn.method import IGNORED
from proposal.tf_boxes import area


class Extra(frcnn.Method):
    """A loss that reads the proposals, a variable, and a layer that detection uses too."""

    def __init__(self, weight=1.0):
        super().__init__()
        self.weight = weight

    def build(self):
        self.target = keras.Variable(3.0)
        self.mix = keras.layers.Dense(self.settings.model.channels)
        self.mix.build((None, self.settings.model.channels))

    def predict(self, pyramid, regions, stage):
        pooled = pyramid.pool(regions)
        return self.detector.head(pooled._replace(grid=self.mix(pooled.grid)))

    def losses(self, forward):
        size = tf.reduce_mean(tf.math.log1p(area(forward.proposals.boxes)), axis=1)
        return super().losses(forward) | {"size": self.weight * tf.reduce_sum((size - self.target) ** 2)}


class Sizes(frcnn.Method):
    """Without weights of its own."""

    def losses(self, forward):
        return super().losses(forward) | {"size": tf.reduce_sum(forward.proposals.boxes)}


class OddClassesOnly(frcnn.Method):
    def label_regions(self, boxes, batch, stage):
        labels = super().label_regions(boxes, batch, stage)
        return labels._replace(
            label=tf.where((labels.label >= 0) & (labels.label % 2 == 0), IGNORED, labels.label)
        )


class EveryOther(frcnn.Method):
    """Its choice depends on the limit, so a shorter list is not the start of a longer one."""

    def choose_proposals(self, candidates, config, training):
        return np.linspace(
            0, len(candidates.boxes) - 1, min(config.post_nms_top_n, 7 if training else 50), dtype=int
        )[::-1]

    def detections(self, predictions, proposals, size):
        boxes = proposals.boxes[proposals.valid]
        return boxes, tf.ones_like(boxes[:, 0]), tf.zeros_like(boxes[:, 0], tf.int32)


class FailsWhenTraced(frcnn.Method):
    def losses(self, forward):
        return {"mine": tf.reduce_sum(forward.proposals.boxes + forward.proposals.logits)}


class FailsWhenRun(frcnn.Method):
    def losses(self, forward):
        return {"mine": tf.reduce_sum(tf.gather(forward.rpn.logits[0], 10**7 + forward.step))}


class FailsInNumpy(frcnn.Method):
    def choose_proposals(self, candidates, config, training):
        return {}["no such key"]


class FailsInDetection(frcnn.Method):
    def detections(self, predictions, proposals, size):
        return predictions["third"]


class ChoosesTwice(frcnn.Method):
    def choose_proposals(self, candidates, config, training):
        return [0, 0]


class NotAScalar(frcnn.Method):
    def losses(self, forward):
        return {"mine": forward.rpn.logits[:, 0]}


class TakenName(frcnn.Method):
    def losses(self, forward):
        return {"step": tf.reduce_sum(forward.rpn.logits)}


class Unbuilt(frcnn.Method):
    def build(self):
        self.mix = keras.layers.Dense(3)


STRAY = keras.Variable(1.0)


class Stray(frcnn.Method):
    def losses(self, forward):
        return super().losses(forward) | {"mine": STRAY * 2}


def failing_rule(context, d_boxes, d_logits):
    return 1 / 0


def far_rule(context, d_boxes, d_logits):
    """Sends its gradient to the last anchors, whichever were proposed."""
    d_deltas = np.zeros_like(context.deltas)
    d_deltas[-20:] = np.arange(1, 81).reshape(20, 4)
    return None, d_deltas


contexts = []


def noting_rule(context, d_boxes, d_logits):
    contexts.append(context)
    return None, None


class StopAtFour(frcnn.Callback):
    def on_step(self, state):
        state.log["twice"] = np.float32(2 * state.step)
        if state.step == 4:
            state.stop()


class OnTheHost(frcnn.Method):
    def losses(self, forward):
        counts = tf.cast(tf.tile(forward.rpn.logits, [1, 4]), tf.int32) + 1
        return super().losses(forward) | {"mine": tf.reduce_sum(tf.cast(counts, tf.float32))}

"""Distillation (Hinton et al., 2015): the head also learns a frozen teacher's scores for its regions."""

from functools import cached_property

import tensorflow as tf

import frcnn
from frcnn.method import mean_over_sample


class Distilled(frcnn.Method):
    def __init__(self, teacher, temperature=2.0):
        """`teacher` is the folder of a run with the same classes."""
        super().__init__()
        self.teachers_run, self.temperature = teacher, temperature

    @cached_property
    def teacher(self):
        """Loaded at its first use, so that the student detects and exports without it."""
        return frcnn.load(self.teachers_run)

    def losses(self, forward):
        _, sample, student = forward.stages["head"]
        teacher = self.teacher.predict(forward.batch, sample.boxes)
        taught, learnt = (tf.nn.log_softmax(each.logits / self.temperature) for each in (teacher, student))
        divergence = tf.reduce_sum(tf.exp(taught) * (taught - learnt), axis=-1)
        loss = self.temperature**2 * mean_over_sample(divergence, sample)
        return super().losses(forward) | {"distillation": loss}

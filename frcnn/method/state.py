"""The variables that a training pass may change without a gradient: statistics, and random generators.

Each pass of a step starts from the same statistics, and the step ends with the mean of what the passes left.
So a running mean moves once a step, however the batch is split over passes and devices.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras
import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.model.backbones import OwnBackbone
from frcnn.model.detector import SEED_STATE, Detector


class PassState:
    def __init__(self, detector: Detector) -> None:
        self.statistics: list[keras.Variable] = []
        self.saved_generators: list[keras.Variable] = []  # the method's
        self.other_generators: list[keras.Variable] = []  # a custom backbone's
        for name, weight in detector.named_weights().items():
            if name.startswith("method.") and not weight.trainable:
                (self.saved_generators if name.endswith(SEED_STATE) else self.statistics).append(weight)
        if isinstance(detector.backbone, OwnBackbone):
            self.statistics += detector.backbone.statistics()
            self.other_generators = detector.backbone.generators()

    @property
    def variables(self) -> list[keras.Variable]:
        return [*self.statistics, *self.saved_generators, *self.other_generators]

    def seed(self, batch: Batch, replicas: int = 1) -> None:
        """Set the generators from the pass's first image. On one device, the method's just go on."""
        generators = self.other_generators + (self.saved_generators if replicas > 1 else [])
        for position, state in enumerate(generators):
            # Keras counts its draws in the second number, so the generators differ in the first.
            state.assign(
                tf.cast(tf.stack([batch.seeds[0, 0] // 2 + position, batch.seeds[0, 1] // 2]), state.dtype)
            )

    def read_statistics(self) -> list[tf.Tensor]:
        """In a dtype in which those of several passes can be added without rounding."""
        return [tf.cast(variable.value.read_value(), tf.float64) for variable in self.statistics]

    def assign_mean(self, sums: Sequence[tf.Tensor], passes: int) -> None:
        for variable, total in zip(self.statistics, sums, strict=True):
            mean = total / passes
            variable.assign(
                tf.cast(mean if variable.value.dtype.is_floating else tf.round(mean), variable.dtype)
            )


@contextmanager
def restored(variables: Sequence[keras.Variable]) -> Iterator[None]:
    """Put the variables back as they were, eagerly or in a graph."""
    before = [variable.value.read_value() for variable in variables]
    yield
    for variable, value in zip(variables, before, strict=True):
        variable.assign(value)

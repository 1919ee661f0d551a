"""One training step: the gradient of a whole batch, and then the update."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from frcnn.data.batches import Batch, batch_spec
from frcnn.errors import InputError
from frcnn.method.objective import Objective, Sums
from frcnn.runs.checkpoints import Checkpoint
from frcnn.settings.train import TrainSettings
from frcnn.tracing import run_or_explain
from frcnn.training.cluster import Cluster
from frcnn.training.optimizer import Updater, learning_rate


class Totals(NamedTuple):
    """Summed over images."""

    gradients: list[tf.Tensor]
    sums: Sums
    stop_requests: tf.Tensor  # travels with the gradient, so that all workers stop at the same step


def pass_size(settings: TrainSettings, replicas: int) -> int:
    """How many images a device takes at once: the most that is allowed and divides its share of the batch."""
    share, left_over = divmod(settings.batch_size, replicas)
    if left_over:
        raise InputError(
            f"train.batch_size {settings.batch_size} cannot be shared evenly by {replicas} devices"
        )
    return max(size for size in range(1, (settings.images_per_pass or share) + 1) if share % size == 0)


class Trainer:
    """An objective, its optimizer and the traced pass."""

    def __init__(
        self,
        objective: Objective,
        settings: TrainSettings,
        cluster: Cluster,
        maps: Sequence[tf.TensorSpec] = (),
    ) -> None:
        """`maps` describes those that come with each batch."""
        self.objective, self._settings, self._cluster = objective, settings, cluster
        self.pass_size = pass_size(settings, cluster.replicas)
        self._updater = Updater(objective.trained, settings)
        scalars = [tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.float32)]
        signature = [[batch_spec(self.pass_size, maps)] * cluster.devices, *scalars]
        self.traced_pass = tf.function(self._pass, signature, autograph=False)
        self.traced_sum = tf.function(cluster.total, autograph=False)
        add = partial(tf.nest.map_structure, tf.add)
        self._add = tf.function(lambda a, b: cluster.each(add, a, b), autograph=False)
        self._norm = tf.function(tf.linalg.global_norm, jit_compile=True, autograph=False)
        # Tracing now brings out a mistake in the method before anything is written.
        self.loss_names = list(self.traced_pass.get_concrete_function().structured_outputs[0].sums["losses"])

    def _pass(self, batches: Sequence[Batch], step: tf.Tensor, stop: tf.Tensor) -> list[Totals]:
        return self._cluster.each(
            lambda batch: Totals(*self.objective.gradients(batch, step), tf.identity(stop)), batches
        )

    def _eager_pass(self, batches: Sequence[Batch], step: int) -> None:
        for batch in batches:
            self.objective.gradients(tf.nest.map_structure(tf.convert_to_tensor, batch), tf.constant(step))

    def totals(self, passes: Iterable[list[Batch]], step: int, stop: bool = False) -> Totals:
        """Each of `passes` has a batch for each local device. `step` counts the finished steps.

        A device adds up its own passes, so the gradient crosses between devices only once.
        """
        totals: list[Totals] = []
        for batches in passes:
            traced = partial(self.traced_pass, batches, np.int32(step), np.float32(stop))
            more = run_or_explain(traced, partial(self._eager_pass, batches, step))
            totals = self._add(totals, more) if totals else more
        return totals[0] if self._cluster.replicas == 1 else self.traced_sum(totals)

    def describe(self, totals: Totals, step: int) -> dict[str, Any]:
        """The step's line in the log."""
        train = self._settings
        sums = {group: {name: float(x) for name, x in named.items()} for group, named in totals.sums.items()}
        losses = {name: sums["losses"][name] / train.batch_size for name in self.loss_names}
        norm = float(self._norm(totals.gradients)) / train.batch_size
        others = {
            "learning_rate": learning_rate(step, train),
            "gradient_norm": norm,
            "gradient_clipped": int(norm > (train.clip_norm or math.inf)),
        } | self.objective.figures(sums, train.batch_size)
        if taken := losses.keys() & {"step", "loss", "seconds", *others}:
            raise InputError(f"A loss cannot be called {min(taken)}, since the log uses that name")
        total = sum(train.loss_weight(name) * loss for name, loss in losses.items())
        return {"step": step + 1, "loss": total, **losses, **others}

    def update(self, totals: Totals, line: dict[str, Any]) -> None:
        """Average the gradient over the batch, clip it, and apply it."""
        train = self._settings
        shrink = train.clip_norm / line["gradient_norm"] if line["gradient_clipped"] else 1.0
        factor, rate = tf.constant(shrink / train.batch_size), tf.constant(line["learning_rate"])
        self._updater.apply(totals.gradients, factor, rate)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in self.objective.weights.items()}

    def checkpoint(self, step: int) -> Checkpoint:
        return Checkpoint(
            step, self.weights(), {name: slot.numpy() for name, slot in self._updater.state.items()}
        )

    def restore_optimizer(self, checkpoint: Checkpoint) -> None:
        if checkpoint.optimizer:  # a finished run may have kept only its weights
            for name, slot in self._updater.state.items():
                slot.assign(checkpoint.optimizer[name])

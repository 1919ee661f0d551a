"""One training step: the gradient of a whole batch, and then the update."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from frcnn.batches.batch import Batch, batch_spec
from frcnn.custom_code.tracing import run_or_explain
from frcnn.errors import InputError
from frcnn.method.objective import Objective, Sums
from frcnn.method.state import restored
from frcnn.runs.checkpoints import Checkpoint
from frcnn.settings.train import TrainSettings
from frcnn.training.cluster import Cluster
from frcnn.training.optimizer import Updater, global_norm, learning_rate


class Totals(NamedTuple):
    """Summed over images."""

    gradients: list[tf.Tensor]
    sums: Sums
    statistics: list[tf.Tensor]  # as each pass left them, where a step has several
    stop_requests: tf.Tensor  # travels with the gradient, so that all workers stop at the same step


class Outcome(NamedTuple):
    line: dict[str, Any]  # for the log
    applied: bool  # False if something was not finite
    stop_requested: bool  # by any worker


def pass_size(settings: TrainSettings, replicas: int) -> int:
    """How many images a device takes at once: the most that is allowed and divides its share of the batch."""
    share, left_over = divmod(settings.batch_size, replicas)
    if left_over:
        raise InputError(
            f"train.batch_size {settings.batch_size} cannot be shared evenly by {replicas} devices"
        )
    return max(size for size in range(1, (settings.images_per_pass or share) + 1) if share % size == 0)


class Trainer:
    """An objective, its optimizer and the traced step."""

    def __init__(
        self,
        objective: Objective,
        settings: TrainSettings,
        cluster: Cluster,
        maps: Sequence[tf.TensorSpec] = (),
        eager: bool = False,
    ) -> None:
        """`maps` describes those that come with each batch. With `eager`, the passes are never traced."""
        if eager and cluster.replicas > 1:
            raise InputError("--eager runs on one device. Set train.devices=1, which changes no result")
        self.objective, self._settings, self._cluster = objective, settings, cluster
        self.pass_size = pass_size(settings, cluster.replicas)
        self._updater = Updater(objective.weights, settings, objective.importer)
        self._updater.compile_ahead()
        self._rate(0)  # a mistake in a schedule of one's own must not wait
        scalars = [tf.TensorSpec((), dtype) for dtype in (tf.int32, tf.float32, tf.float32)]
        self.spec = batch_spec(self.pass_size, maps, objective.given)
        signature = [[self.spec] * cluster.devices, *scalars]
        # A batch of one pass is one call. Handing each gradient to Python and back costs a small model dear.
        self._in_one = self.pass_size == settings.batch_size
        self.traced = tf.function(
            self._whole_step if self._in_one and not eager else self._pass, signature, autograph=False
        )
        self._updates_itself = self._in_one and not eager
        add = partial(tf.nest.map_structure, tf.add)
        self._add = tf.function(lambda a, b: cluster.each(add, a, b), autograph=False)
        self.traced_update = tf.function(self._update, autograph=False)
        # Tracing now brings out a mistake in the method before anything is written.
        self._graph = None if eager else self.traced.get_concrete_function()

    def step(self, passes: Iterable[list[Batch]], step: int, stop: bool = False) -> Outcome:
        """Each of `passes` has a batch for each local device. `step` counts the finished steps.

        A device adds up its own passes, so the gradient crosses between devices only once.
        """
        self._updater.wait()
        rate, totals = self._rate(step), None
        for batches in passes:
            inputs = batches, np.int32(step), np.float32(stop), np.float32(rate)
            eagerly = partial(self._eager_pass, inputs)
            with self.objective.without_hidden_state():
                more = run_or_explain(partial(self._graph, *inputs), eagerly) if self._graph else eagerly()
            totals = more if totals is None else self._add(totals, more)
        packed: Any = totals if self._updates_itself else self.traced_update(totals, np.float32(rate))
        norm, stop_requests, *values = numbers = packed.numpy().tolist()
        line = self._describe(tf.nest.pack_sequence_as(self._layout, values), norm, step, rate)
        return Outcome(line, all(map(math.isfinite, numbers)), bool(stop_requests))

    def _whole_step(
        self, batches: Sequence[Batch], step: tf.Tensor, stop: tf.Tensor, rate: tf.Tensor
    ) -> tf.Tensor:
        return self._update(self._pass(batches, step, stop), rate)

    def _pass(
        self, batches: Sequence[Batch], step: tf.Tensor, stop: tf.Tensor, *_: tf.Tensor
    ) -> list[Totals]:
        return self._noted(self._cluster.each(lambda batch: self._totals(batch, step, stop), batches))

    def _eager_pass(self, inputs: tuple[Any, ...]) -> list[Totals]:
        batches, step, stop, _ = tf.nest.map_structure(tf.convert_to_tensor, inputs)
        return self._noted([self._totals(batch, step, stop) for batch in batches])

    def _totals(self, batch: Batch, step: tf.Tensor, stop: tf.Tensor) -> Totals:
        state = self.objective.state
        state.seed(batch, self._cluster.replicas)
        if self._in_one:
            return Totals(*self.objective.gradients(batch, step), [], tf.identity(stop))
        # The devices share these variables, and a graph runs the ops on a variable in the order of the code.
        with restored(state.statistics):
            return Totals(*self.objective.gradients(batch, step), state.read_statistics(), tf.identity(stop))

    def _noted(self, totals: list[Totals]) -> list[Totals]:
        """Note the names of the sums, by which the vector from `_update` is read."""
        self._layout = {group: dict.fromkeys(named, 0) for group, named in totals[0].sums.items()}
        self.loss_names = list(self._layout["losses"])
        return totals

    def _update(self, of_devices: list[Totals], rate: tf.Tensor) -> tf.Tensor:
        """Average the gradient over the batch, clip it, and apply it, unless anything is not finite.

        Returns one vector: the gradient's norm, the requests to stop, and the sums.
        """
        train, cluster = self._settings, self._cluster
        gradients, sums, statistics, stop_requests = of_devices[0]
        if cluster.replicas > 1:  # One reduction takes one dtype, and the statistics have another.
            gradients, sums, _, stop_requests = cluster.total([x._replace(statistics=[]) for x in of_devices])
            statistics = statistics and cluster.total([x.statistics for x in of_devices])
        norm = tf.cast(global_norm(gradients), tf.float64) / train.batch_size
        shrink = tf.minimum(train.clip_norm / norm, 1) if train.clip_norm else tf.ones_like(norm)
        factor = tf.cast(shrink / train.batch_size, tf.float32)
        packed = tf.concat(
            [[norm], tf.cast(tf.stack([stop_requests, *tf.nest.flatten(sums)]), tf.float64)], 0
        )

        def apply() -> None:
            self._updater.apply(gradients, factor, rate)
            if not self._in_one:
                self.objective.state.assign_mean(statistics, train.batch_size // self.pass_size)

        tf.cond(tf.reduce_all(tf.math.is_finite(packed)), apply, lambda: None)
        return packed

    def _rate(self, step: int) -> float:
        return learning_rate(step, self._settings, self.objective.importer)

    def _describe(self, sums: Sums, norm: float, step: int, rate: float) -> dict[str, Any]:
        train = self._settings
        losses = {name: sums["losses"][name] / train.batch_size for name in self.loss_names}
        others = {
            "learning_rate": rate * self._updater.logged_factor,
            "gradient_norm": norm,
            "gradient_clipped": int(norm > (train.clip_norm or math.inf)),
        } | self.objective.figures(sums, train.batch_size)
        if taken := losses.keys() & {"step", "loss", "seconds", *others}:
            raise InputError(f"A loss cannot be called {min(taken)}, since the log uses that name")
        total = sum(train.loss_weight(name) * loss for name, loss in losses.items())
        return {"step": step + 1, "loss": total, **losses, **others}

    def weights(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in self.objective.weights.items()}

    def checkpoint(self, step: int) -> Checkpoint:
        return Checkpoint(
            step, self.weights(), {name: slot.numpy() for name, slot in self._updater.state.items()}
        )

    def restore_optimizer(self, checkpoint: Checkpoint) -> None:
        if checkpoint.optimizer:  # a finished run may have kept only its weights
            saved = {name: value.shape for name, value in checkpoint.optimizer.items()}
            if saved != {name: tuple(slot.shape) for name, slot in self._updater.state.items()}:
                raise InputError("The optimizer is no longer the one in the checkpoint. Add --overwrite")
            for name, slot in self._updater.state.items():
                slot.assign(checkpoint.optimizer[name])

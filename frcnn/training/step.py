"""One training step: the gradient of a whole batch, and then the update."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from frcnn.config import Config
from frcnn.data.batches import Batch, batch_spec
from frcnn.errors import InputError
from frcnn.model.detector import Detector
from frcnn.runs.checkpoints import Checkpoint
from frcnn.settings.train import TrainSettings
from frcnn.training.backward import Sums, gradients_and_sums
from frcnn.training.cluster import Cluster
from frcnn.training.forward import training_layer
from frcnn.training.optimizer import Updater, learning_rate


class Totals(NamedTuple):
    """Summed over a step's images, on all devices."""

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
    """A detector, its optimizer and the traced pass."""

    def __init__(self, detector: Detector, config: Config, cluster: Cluster) -> None:
        self.detector, self._config, self._cluster = detector, config, cluster
        self.pass_size = pass_size(config.train, cluster.replicas)
        self._layer = training_layer(config)
        self._trained = detector.trained_weights()
        self._updater = Updater(self._trained, config.train)
        scalars = [tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.float32)]
        signature = [[batch_spec(self.pass_size)] * cluster.devices, *scalars]
        self.traced_pass = tf.function(self._pass, signature, autograph=False)
        self._add = tf.function(lambda a, b: tf.nest.map_structure(tf.add, a, b), autograph=False)
        self._norm = tf.function(tf.linalg.global_norm, jit_compile=True, autograph=False)

    def _pass(self, batches: Sequence[Batch], step: tf.Tensor, stop: tf.Tensor) -> Totals:
        def on_device(batch: Batch) -> Totals:
            weights = list(self._trained.values())
            return Totals(
                *gradients_and_sums(self.detector, self._layer, weights, batch, step, self._config), stop
            )

        return self._cluster.total(on_device, batches)

    def totals(self, passes: Iterable[list[Batch]], step: int, stop: bool = False) -> Totals:
        """Each of `passes` has a batch for each local device. `step` counts the finished steps."""
        totals = None
        for batches in passes:
            more = self.traced_pass(batches, np.int32(step), np.float32(stop))
            totals = more if totals is None else self._add(totals, more)
        assert totals is not None
        return totals

    def describe(self, totals: Totals, step: int) -> dict[str, Any]:
        """The step's line in the log."""
        sums, train = tf.nest.map_structure(float, totals.sums), self._config.train
        losses = {name: loss / train.batch_size for name, loss in sums.losses._asdict().items()}
        norm = float(self._norm(totals.gradients)) / train.batch_size
        line = {
            "step": step + 1,
            "loss": sum(weight * losses[name] for name, weight in vars(train.loss_weights).items()),
            **losses,
            "learning_rate": learning_rate(step, train),
            "gradient_norm": norm,
            "gradient_clipped": int(norm > (train.clip_norm or math.inf)),
            "proposal_iou": _ratio(sums.proposal_iou, sums.proposals),
            "proposal_size": _ratio(sums.proposal_size, sums.proposals),
        }
        if self._config.gradient.live:
            carried, own = math.sqrt(sums.carried_square), math.sqrt(sums.own_square)
            line |= {
                "carried_norm": carried / train.batch_size,
                "carried_ratio": _ratio(carried, own),
                "carried_cosine": _ratio(sums.carried_dot_own, carried * own),
                "carried_clipped": _ratio(sums.clipped_entries, sums.carried_entries),
            }
        return line

    def update(self, totals: Totals, line: dict[str, Any]) -> None:
        """Average the gradient over the batch, clip it, and apply it."""
        train = self._config.train
        shrink = train.clip_norm / line["gradient_norm"] if line["gradient_clipped"] else 1.0
        factor, rate = tf.constant(shrink / train.batch_size), tf.constant(line["learning_rate"])
        self._updater.apply(totals.gradients, factor, rate)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy() for name, weight in self.detector.named_weights().items()}

    def checkpoint(self, step: int) -> Checkpoint:
        return Checkpoint(
            step, self.weights(), {name: slot.numpy() for name, slot in self._updater.state.items()}
        )

    def restore_optimizer(self, checkpoint: Checkpoint) -> None:
        for name, slot in self._updater.state.items():
            slot.assign(checkpoint.optimizer[name])


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None

"""The learning-rate schedule, and the update from a step's gradient."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import keras
import tensorflow as tf

from frcnn.custom_code.import_paths import Importer, check_options, import_callable
from frcnn.errors import InputError
from frcnn.settings.train import BUILT_IN_OPTIMIZERS, TrainSettings
from frcnn.training.muon import Muon, is_hidden_kernel
from frcnn.training.named_optimizer import Group, named_groups

WARMUP_START = 0.001


def learning_rate(step: int, settings: TrainSettings, importer: Importer = import_callable) -> float:
    """The rate of the step that follows `step` finished ones."""
    warmed = min(step / settings.warmup_steps, 1.0) if settings.warmup_steps else 1.0
    if settings.decay == "cosine":
        decayed = 0.5 * (1 + math.cos(math.pi * step / settings.length))
    elif settings.decay != "steps":
        decayed = _own_decay(step / settings.length, settings.decay, importer)
    else:
        decayed = 0.1 ** sum(step >= round(share * settings.length) for share in settings.decay_at)
    return settings.learning_rate * (WARMUP_START + (1 - WARMUP_START) * warmed) * decayed


def _own_decay(progress: float, path: str, importer: Importer) -> float:
    function = importer(path, "train.decay")
    check_options(function, {}, "train.decay: the progress, and no other arguments,", arguments=1)
    factor = function(progress)
    with suppress(TypeError, ValueError):
        if 0 <= float(factor) < math.inf:
            return float(factor)
    raise InputError(f"train.decay: {path}({progress:g}) must be a number from 0 up, not {factor!r}")


class ReferenceSGD(keras.optimizers.Optimizer):
    """SGD as the published recipes mean it: v = momentum * v + g + decay * w, then w -= rate * v.

    Keras's own keeps the rate inside the velocity and the decay outside it.
    """

    def __init__(self, momentum: float, decay: float) -> None:
        super().__init__(learning_rate=0.0)
        self.momentum, self.decay = momentum, decay

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.velocities = self.add_optimizer_variables(variables, "momentum")

    def update_step(self, gradient: tf.Tensor, variable: keras.Variable, learning_rate: tf.Tensor) -> None:
        velocity = self.velocities[self._get_variable_index(variable)]
        self.assign(velocity, self.momentum * velocity + gradient + self.decay * variable)
        self.assign_sub(variable, learning_rate * velocity)


class Updater:
    """`apply(gradients, factor, rate)` takes one step along factor * gradients.

    `state` is what a resumed run needs, by name.
    """

    def __init__(
        self,
        weights: Mapping[str, keras.Variable],
        settings: TrainSettings,
        importer: Importer = import_callable,
    ) -> None:
        """Of the `weights`, only the trainable ones are updated."""
        self._weights = {name: weight for name, weight in weights.items() if weight.trainable}
        is_built_in = settings.optimizer in BUILT_IN_OPTIMIZERS
        self._groups = list(
            _built_in_groups(self._weights, settings)
            if is_built_in
            else named_groups(weights, settings, importer)
        )
        self.state = {name: slot for group in self._groups for name, slot in group.state.items()}
        # XLA turns the update into one loop for each weight. Compiling more than this slows a CPU down.
        self.apply = tf.function(self._apply, jit_compile=is_built_in, autograph=False)

    def _apply(self, gradients: Sequence[tf.Tensor], factor: tf.Tensor, rate: tf.Tensor) -> None:
        named = dict(zip(self._weights, gradients, strict=True))
        for optimizer, names, rate_factor, _ in self._groups:
            optimizer.learning_rate = rate * rate_factor
            optimizer.apply([named[name] * factor for name in names], [self._weights[name] for name in names])


def _built_in_groups(weights: Mapping[str, keras.Variable], settings: TrainSettings) -> Iterator[Group]:
    for group, rate_factor in (("backbone", settings.backbone_rate), ("hidden", 1.0), ("rest", 1.0)):
        if names := [name for name in weights if _group_of(name, weights[name], settings) == group]:
            optimizer, kinds = _optimizer(settings, group)
            optimizer.build([weights[name] for name in names])
            count, _, *slots = optimizer.variables  # the step count, the rate, then each weight's slots
            state = {f"{group}.iterations": count}
            state.update(zip([f"{name}.{kind}" for name in names for kind in kinds], slots, strict=True))
            yield Group(optimizer, names, rate_factor, state)


def _group_of(name: str, weight: keras.Variable, settings: TrainSettings) -> str:
    if name.startswith("backbone."):
        return "backbone"
    # By the weight's own name, since a head from `new_head` is saved under the method's.
    return "hidden" if settings.optimizer == "muon" and is_hidden_kernel(weight.name) else "rest"


def _optimizer(settings: TrainSettings, group: str) -> tuple[keras.optimizers.Optimizer, list[str]]:
    """A new optimizer, and the names of the slots that it keeps for each weight."""
    if group == "hidden":
        return Muon(settings.weight_decay), ["momentum"]
    if settings.optimizer == "sgd":
        return ReferenceSGD(settings.momentum, settings.weight_decay), ["momentum"]
    adamw = keras.optimizers.AdamW(0.0, settings.weight_decay, beta_1=settings.momentum, epsilon=1e-8)
    return adamw, ["momentum", "velocity"]

"""Backbones: normalised images to maps, of which the last has stride 16, or 32 for an FPN."""

import keras
import tensorflow as tf

from frcnn.custom_code.import_paths import Importer
from frcnn.errors import InputError
from frcnn.model.dinov2 import DINOv2
from frcnn.model.layers import Conv, Module, default_generator, seeded_initializers
from frcnn.model.resnet import ResNet
from frcnn.model.vgg import VGG16
from frcnn.settings.model import BACKBONE_STRIDES, DINOV2_WIDTHS, RESNET_LAYOUTS, ModelSettings


class Tiny(Module):
    """A few plain convolutions, small enough to learn from scratch in a minute."""

    def __init__(self, stages: int, frozen_stages: int, seed: int) -> None:
        super().__init__("backbone")
        self.channels = [32, 48, 64, 64][:stages]
        self.stem = Conv("backbone.stem", (3, 3, 16), seed, stride=2)
        self.stages = [
            [
                Conv(f"backbone.layer{number}.conv1", (3, inputs, outputs), seed, stride=2),
                Conv(f"backbone.layer{number}.conv2", (3, outputs, outputs), seed),
            ]
            for number, (inputs, outputs) in enumerate(
                zip([16, *self.channels], self.channels, strict=False), 1
            )
        ]
        for stage in [[self.stem], *self.stages][:frozen_stages]:
            for conv in stage:
                conv.trainable = False

    def call(self, images: tf.Tensor) -> list[tf.Tensor]:
        x, maps = tf.nn.relu(self.stem(images)), []
        for first, second in self.stages:
            x = tf.nn.relu(second(tf.nn.relu(first(x))))
            maps.append(x)
        return maps


class OwnBackbone(Module):
    """The Keras model that the user's function returns."""

    def __init__(self, settings: ModelSettings, seed: int | None, importer: Importer) -> None:
        super().__init__("backbone")
        path, stages = settings.backbone, settings.backbone_stages
        with seeded_initializers(seed, "own backbone"):
            self.model, self.stages = importer(path, "model.backbone")(), stages
        self._generator = keras.random.SeedGenerator(0)  # for the layers that have none of their own
        side, strides = 64, BACKBONE_STRIDES[:stages]
        maps = self.call(tf.zeros((1, side, side, 3)))
        if [tuple(x.shape[:-1]) for x in maps] != [(1, side // stride, side // stride) for stride in strides]:
            raise InputError(
                f"model.backbone {path} must return channels-last maps at strides {strides}. "
                f"For a {side} x {side} image it returned {[tuple(x.shape) for x in maps]}"
            )
        self.channels = [x.shape[-1] for x in maps]
        if settings.frozen_stages == 5:
            self.model.trainable = False
        for norm in self._batch_norms() if not settings.train_batch_norm else ():
            _freeze_statistics(norm)

    def _batch_norms(self) -> list[keras.layers.BatchNormalization]:
        layers = self._flatten_layers()
        return [x for x in layers if isinstance(x, keras.layers.BatchNormalization) and x.trainable]

    def generators(self) -> list[keras.Variable]:
        """The states of its random layers, such as dropout. They are not among its weights."""
        weights = set(map(id, self.weights))
        return [variable for variable in self.variables if id(variable) not in weights]

    def statistics(self) -> list[keras.Variable]:
        """The running means and variances that training updates."""
        return [each for norm in self._batch_norms() for each in (norm.moving_mean, norm.moving_variance)]

    def is_dead(self) -> bool:
        """Whether what tells two images apart has faded to nothing by the last map."""
        noise = tf.random.stateless_normal((2, 64, 64, 3), (0, 0))
        first, second = self.call(noise)[-1]
        return bool(tf.reduce_max(tf.abs(first - second)) < 1e-4)

    def call(self, images: tf.Tensor, training: bool = False) -> list[tf.Tensor]:
        with default_generator(self._generator):
            maps = tf.nest.flatten(self.model(images, training=training))
        return [tf.cast(x, images.dtype) for x in maps[: self.stages]]


def _freeze_statistics(norm: keras.layers.BatchNormalization) -> None:
    """Keras takes that from the layer's `trainable`, which would freeze its scale and offset too."""
    trained = norm.trainable_weights
    norm.trainable = False
    for weight in trained:
        weight.trainable = True


def build_backbone(settings: ModelSettings, seed: int | None, importer: Importer) -> Module:
    stages = settings.backbone_stages
    if settings.backbone in RESNET_LAYOUTS:
        return ResNet(settings.backbone, stages, settings.frozen_stages, seed or 0)
    if settings.backbone in DINOV2_WIDTHS:
        return DINOv2(settings.backbone, settings.dinov2_layers, settings.frozen_stages, seed or 0)
    if settings.backbone == "vgg16":
        return VGG16(stages, settings.frozen_stages, seed or 0)
    if settings.backbone == "tiny":
        return Tiny(stages, settings.frozen_stages, seed or 0)
    return OwnBackbone(settings, seed, importer)

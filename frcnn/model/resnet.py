"""ResNet-18 to 101 with frozen batch norm, laid out and named as in timm and torchvision."""

import tensorflow as tf

from frcnn.model.layers import Conv, Module
from frcnn.settings.model import RESNET_LAYOUTS


def stage_channels(resnet: str) -> list[int]:
    """The channels of the stem's output, then of each of the four stages'."""
    expansion = 4 if RESNET_LAYOUTS[resnet][1] else 1
    return [64, *(width * expansion for width in (64, 128, 256, 512))]


class Block(Module):
    def __init__(
        self, name: str, inputs: int, outputs: int, stride: int, bottleneck: bool, seed: int
    ) -> None:
        super().__init__(name)

        def conv(part: str, shape: tuple[int, int, int], stride: int = 1, gain: float = 2.0) -> Conv:
            return Conv(f"{name}.{part}", shape, seed, stride=stride, frozen_norm=True, gain=gain)

        # With no live batch norm, only a small last gain keeps an untrained stack of blocks from blowing up.
        if bottleneck:
            width = outputs // 4
            self.convs = [
                conv("conv1", (1, inputs, width)),
                conv("conv2", (3, width, width), stride),
                conv("conv3", (1, width, outputs), gain=0.1),
            ]
        else:
            self.convs = [
                conv("conv1", (3, inputs, outputs), stride),
                conv("conv2", (3, outputs, outputs), gain=0.1),
            ]
        self.shortcut = (
            None if inputs == outputs else conv("downsample", (1, inputs, outputs), stride, gain=1.0)
        )

    def call(self, x: tf.Tensor) -> tf.Tensor:
        skipped = x if self.shortcut is None else self.shortcut(x)
        for conv in self.convs[:-1]:
            x = tf.nn.relu(conv(x))
        return tf.nn.relu(self.convs[-1](x) + skipped)


class Stage(Module):
    """Stage `number`, from 1 to 4. All but the first halve the map."""

    def __init__(self, part: str, resnet: str, number: int, seed: int) -> None:
        super().__init__(f"{part}.layer{number}")
        depths, bottleneck = RESNET_LAYOUTS[resnet]
        inputs, outputs = stage_channels(resnet)[number - 1 : number + 1]
        self.blocks = [Block(f"{self.name}.0", inputs, outputs, min(number, 2), bottleneck, seed)] + [
            Block(f"{self.name}.{index}", outputs, outputs, 1, bottleneck, seed)
            for index in range(1, depths[number - 1])
        ]

    def call(self, x: tf.Tensor) -> tf.Tensor:
        for block in self.blocks:
            x = block(x)
        return x


class ResNet(Module):
    """Normalised images to the outputs of the first `stages` stages."""

    def __init__(self, resnet: str, stages: int, frozen_stages: int, seed: int) -> None:
        super().__init__("backbone")
        self.channels = stage_channels(resnet)[1 : stages + 1]
        self.stem = Conv("backbone.conv1", (7, 3, 64), seed, stride=2, frozen_norm=True)
        self.stages = [Stage("backbone", resnet, number, seed) for number in range(1, stages + 1)]
        for layer in [self.stem, *self.stages][:frozen_stages]:
            layer.trainable = False

    def call(self, images: tf.Tensor) -> list[tf.Tensor]:
        x = tf.nn.relu(self.stem(images))
        # After a ReLU, padding with zeros changes no maximum.
        x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps

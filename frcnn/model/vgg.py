"""VGG16, the Faster R-CNN paper's backbone."""

import tensorflow as tf

from frcnn.model.layers import Conv, Module

BLOCKS = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))  # the convolutions in each, and their channels
HEAD_WIDTH = 4096  # of fc6 and fc7


class VGG16(Module):
    """Normalised images to conv3_3, conv4_3 and conv5_3, and as a fourth stage to pool5."""

    def __init__(self, stages: int, frozen_blocks: int, seed: int) -> None:
        super().__init__("backbone")
        self.channels = [256, 512, 512, 512][:stages]
        blocks, inputs = [], 3
        for number, (depth, outputs) in enumerate(BLOCKS, 1):
            widths = [inputs] + [outputs] * (depth - 1)
            blocks.append(
                [
                    Conv(f"backbone.conv{number}_{i}", (3, width, outputs), seed)
                    for i, width in enumerate(widths, 1)
                ]
            )
            inputs = outputs
        self.blocks = blocks
        for block in self.blocks[:frozen_blocks]:
            for conv in block:
                conv.trainable = False

    def call(self, images: tf.Tensor) -> list[tf.Tensor]:
        x, maps = images, []
        for block in self.blocks:
            for conv in block:
                x = tf.nn.relu(conv(x))
            maps.append(x)
            x = tf.nn.max_pool2d(x, 2, 2, "VALID")
        return [*maps[2:], x][: len(self.channels)]

"""The region proposal network: an objectness logit and a box delta for every anchor."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from frcnn.model.layers import Conv, Module
from frcnn.model.neck import Features


class RPN(Module):
    """A 3 x 3 convolution, a ReLU and two 1 x 1 convolutions, shared by all levels."""

    def __init__(self, inputs: int, channels: int, anchors_per_cell: int, seed: int) -> None:
        super().__init__("rpn")
        self.anchors_per_cell = anchors_per_cell
        self.conv = Conv("rpn.conv", (3, inputs, channels), seed, std=0.01)
        self.logits = Conv("rpn.logits", (1, channels, anchors_per_cell), seed, std=0.01)
        self.deltas = Conv("rpn.deltas", (1, channels, 4 * anchors_per_cell), seed, std=0.01)

    def call(self, features: Features) -> tuple[tf.Tensor, tf.Tensor]:
        """Logits (B, A) and deltas (B, A, 4), in float32."""
        weights = [
            tf.convert_to_tensor(self.conv.kernel),
            tf.convert_to_tensor(self.conv.bias),
            tf.concat([self.logits.kernel, self.deltas.kernel], axis=-1),
            tf.concat([self.logits.bias, self.deltas.bias], axis=-1),
        ]
        outputs = _predict_with_sparse_gradient(features, weights)
        logits, deltas = tf.split(outputs, [self.anchors_per_cell, 4 * self.anchors_per_cell], axis=-1)
        return tf.reshape(logits, [outputs.shape[0], -1]), tf.reshape(deltas, [outputs.shape[0], -1, 4])


def predict(maps: Sequence[tf.Tensor], weights: Sequence[tf.Tensor]) -> tf.Tensor:
    """The outputs at every cell, (B, cells, outputs)."""
    kernel, bias, out_kernel, out_bias = weights
    levels = []
    for x in maps:
        hidden = tf.nn.bias_add(tf.nn.conv2d(x, tf.cast(kernel, x.dtype), 1, "SAME"), tf.cast(bias, x.dtype))
        outputs = tf.nn.conv2d(tf.cast(tf.nn.relu(hidden), tf.float32), out_kernel, 1, "SAME")
        levels.append(tf.reshape(tf.nn.bias_add(outputs, out_bias), [x.shape[0], -1, out_bias.shape[0]]))
    return tf.concat(levels, axis=1)


def _predict_with_sparse_gradient(features: Features, weights: Sequence[tf.Tensor]) -> tf.Tensor:
    """`predict`, with the same gradient at a fraction of the cost.

    Losses touch a few hundred sampled anchors out of up to 240,000. So the backward pass repeats the forward
    one at just the cells that received a gradient, and differentiates that.
    """
    outputs = tf.stop_gradient(predict(features.maps, weights))

    @tf.custom_gradient
    def attach(outputs: tf.Tensor, *inputs: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            upstream = tf.convert_to_tensor(upstream)
            touched = tf.cast(tf.where(tf.reduce_sum(tf.abs(upstream), axis=-1) != 0), tf.int32)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(inputs)
                again = _predict_at(touched, features._replace(table=inputs[0]), inputs[1:])
            return [None, *tape.gradient(again, inputs, tf.gather_nd(upstream, touched))]

        return outputs, gradient

    return attach(outputs, features.table, *weights)


def _predict_at(cells: tf.Tensor, features: Features, weights: Sequence[tf.Tensor]) -> tf.Tensor:
    """The rows of `predict` at `cells`, which are (N, 2) pairs of image and cell."""
    kernel, bias, out_kernel, out_bias = weights
    image, cell = cells[:, :1], cells[:, 1:]
    level = tf.reduce_sum(tf.cast(cell >= features.starts, tf.int32), axis=1, keepdims=True) - 1
    start, (height, width) = (
        tf.gather(features.starts, level),
        tf.unstack(tf.gather(features.shapes, level), axis=-1),
    )
    y = (cell - start) // width + [-1, -1, -1, 0, 0, 0, 1, 1, 1]
    x = (cell - start) % width + [-1, 0, 1] * 3
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    rows = image * tf.shape(features.table)[1] + tf.where(inside, start + y * width + x, 0)
    channels, hidden_channels = kernel.shape[2:]
    patches = (
        tf.gather(tf.reshape(features.table, [-1, channels]), rows) * tf.cast(inside, tf.float32)[..., None]
    )
    hidden = tf.reshape(patches, [-1, 9 * channels]) @ tf.reshape(kernel, [-1, hidden_channels]) + bias
    return tf.nn.relu(hidden) @ out_kernel[0, 0] + out_bias

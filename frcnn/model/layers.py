"""The kinds of layer that hold the detector's weights.

A weight's name is its whole path, such as "rpn.conv.kernel". Checkpoints are keyed by it, and its initial
value depends only on it and the seed. Weights are float32; a layer computes in the dtype of its input.
"""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.eager.context import context

from frcnn.randomness import stream
from proposal.graph_gradients import graph_scoped_gradient

# What `set_random_seed` changes in Keras. Neither it nor TensorFlow has a public way to put that back.
_KERAS_STATE = ("global_random_seed", "global_seed_generator")


@contextmanager
def seeded_initializers(seed: int | None, purpose: str) -> Iterator[None]:
    """Seed the global state that custom Keras layers' initializers draw from.

    The caller's is left as it was.
    """
    of_python = random.getstate()
    of_numpy = np.random.get_state()  # noqa: NPY002
    of_keras = {name: global_state.get_global_attribute(name) for name in _KERAS_STATE}
    of_tensorflow = {name: vars(context()).get(name) for name in ("_seed", "_rng")}
    keras.utils.set_random_seed(int(stream(seed or 0, purpose).integers(2**31)))
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)  # noqa: NPY002
        for name, value in of_keras.items():
            global_state.set_global_attribute(name, value)
        vars(context()).update(of_tensorflow)


@contextmanager
def default_generator(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """Have `keras.random` draw from `generator` where it has no seed, as in ConvNeXt's stochastic depth."""
    before = global_state.get_global_attribute("global_seed_generator")
    global_state.set_global_attribute("global_seed_generator", generator)
    try:
        yield
    finally:
        global_state.set_global_attribute("global_seed_generator", before)


class Module(keras.layers.Layer):
    """A Keras layer that makes its weights when constructed, and leaves its inputs' dtypes alone."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self.built = True

    def constant_weight(self, name: str, size: int, value: float, trainable: bool = True) -> keras.Variable:
        initializer = keras.initializers.Constant(value)
        return self.add_weight((size,), initializer, name=f"{self.name}.{name}", trainable=trainable)

    def random_kernel(
        self, shape: tuple[int, ...], seed: int, gain: float, std: float | None
    ) -> keras.Variable:
        """Normal, with a variance of gain / fan-in unless `std` is given."""
        name = f"{self.name}.kernel"
        values = stream(seed, name).standard_normal(shape, np.float32)
        values *= std or math.sqrt(gain / math.prod(shape[:-1]))
        return self.add_weight(shape, lambda shape, dtype: tf.constant(values), name=name)


class Conv(Module):
    """A convolution padded equally on all sides, as PyTorch's are, with a bias or a frozen batch norm.

    A frozen batch norm is a fixed scale and bias per channel. The scale is folded into the kernel on each
    call, not once, so that the weights that are trained and decayed are those of the published recipes.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, int, int],
        seed: int,
        *,
        stride: int = 1,
        frozen_norm: bool = False,
        gain: float = 2.0,
        std: float | None = None,
    ) -> None:
        """`shape` is (side, input channels, output channels)."""
        super().__init__(name)
        side, _, outputs = shape
        self.stride = stride
        self.kernel = self.random_kernel((side, *shape), seed, gain, std)
        self.scale = self.constant_weight("scale", outputs, 1.0, trainable=False) if frozen_norm else None
        self.bias = self.constant_weight("bias", outputs, 0.0, trainable=not frozen_norm)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        kernel = self.kernel if self.scale is None else self.kernel * self.scale
        margin = kernel.shape[0] // 2
        if self.stride > 1 and margin:  # "SAME" would put all of the padding at the bottom and right
            x = tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]])
        x = tf.nn.conv2d(x, tf.cast(kernel, x.dtype), self.stride, "SAME" if self.stride == 1 else "VALID")
        return tf.nn.bias_add(x, tf.cast(self.bias, x.dtype))


class Dense(Module):
    def __init__(
        self, name: str, shape: tuple[int, int], seed: int, *, gain: float = 2.0, std: float | None = None
    ) -> None:
        super().__init__(name)
        self.kernel = self.random_kernel(shape, seed, gain, std)
        self.bias = self.constant_weight("bias", shape[1], 0.0)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(x, tf.cast(self.kernel, x.dtype)), tf.cast(self.bias, x.dtype))


class LayerNorm(Module):
    """Layer normalization over the last axis."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__(name)
        self.scale, self.bias = (
            self.constant_weight("scale", width, 1.0),
            self.constant_weight("bias", width, 0.0),
        )

    def call(self, x: tf.Tensor) -> tf.Tensor:
        wide = tf.cast(x, tf.float32)
        centred = wide - tf.reduce_mean(wide, axis=-1, keepdims=True)
        inverse = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axis=-1, keepdims=True) + 1e-6)
        return tf.cast(centred * inverse * self.scale + self.bias, x.dtype)


@graph_scoped_gradient
def unit_scale(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Scaled to a mean square of 1 over the last axis. Autodiff's gradient would take twice the passes."""
    inverse = tf.math.rsqrt(_mean_product(x, x) + 1e-6)
    scaled = x * inverse

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        upstream = tf.convert_to_tensor(upstream)
        return (upstream - scaled * _mean_product(scaled, upstream)) * inverse

    return scaled, gradient


def _mean_product(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_mean(tf.cast(a * b, tf.float32), axis=-1, keepdims=True), a.dtype)

"""DINOv2 (Oquab et al., 2023): a plain vision transformer, whose patches make one map of stride 16."""

import tensorflow as tf

from frcnn.model.layers import Dense, LayerNorm, Module
from frcnn.model.precision import on_cpu
from frcnn.settings.model import DINOV2_BLOCKS, DINOV2_WIDTHS

PATCH = 14
GRID = 37  # patches a side in the images that the position embeddings were learnt on
HEAD_WIDTH = 64


class DINOv2(Module):
    """Gives the outputs of the blocks `layers`, counted from 1, side by side. Later blocks are not built."""

    def __init__(self, name: str, layers: tuple[int, ...], frozen_stages: int, seed: int) -> None:
        super().__init__("backbone")
        width = DINOV2_WIDTHS[name]
        self.layers, self.channels, self.frozen = layers, [width * len(layers)], frozen_stages == 5
        self.embedding = Embedding(width, seed)
        self.blocks = [Block(f"backbone.block{i}", width, seed) for i in range(max(layers))]
        self.norm = LayerNorm("backbone.norm", width)
        # The embedding is the stem, and a quarter of the blocks is a stage.
        self.embedding.trainable = frozen_stages == 0
        for i, block in enumerate(self.blocks):
            block.trainable = 1 + 4 * i // DINOV2_BLOCKS >= frozen_stages
        self.norm.trainable = not self.frozen

    def call(self, images: tf.Tensor) -> list[tf.Tensor]:
        """Images shrink to 14/16, so that a patch covers 16 of their pixels, as a cell of other maps does."""
        shrunk = tf.image.resize(images, tf.shape(images)[1:3] // 16 * PATCH)
        features = self.patch_features(tf.cast(shrunk, images.dtype))
        # Half precision halves a feature cache. It is used without one too, so that both give the same bits.
        return [tf.cast(features, tf.float16) if self.frozen else features]

    def patch_features(self, images: tf.Tensor) -> tf.Tensor:
        """The features (B, h, w, channels) of images (B, 14 h, 14 w, 3)."""
        count, rows, columns = images.shape[0], tf.shape(images)[1] // PATCH, tf.shape(images)[2] // PATCH
        x, taken = self.embedding(images), []
        for number, block in enumerate(self.blocks, 1):
            x = block(x, images=count)
            if number in self.layers:
                taken.append(self.norm(x))
        tokens = tf.reshape(tf.concat(taken, axis=-1), [count, -1, self.channels[0]])
        return tf.reshape(tokens[:, 1:], [count, rows, columns, self.channels[0]])


class Embedding(Module):
    """Images to rows of tokens: for each image the class token, and then its patches."""

    def __init__(self, width: int, seed: int) -> None:
        super().__init__("backbone.embedding")
        self.patches = Dense("backbone.patches", (PATCH * PATCH * 3, width), seed, std=0.02)
        self.first = self.constant_weight("first", width, 0.0)  # the class token with its position
        self.kernel = self.random_kernel((GRID, GRID * width), seed, 1.0, 0.02)  # the patches' positions

    def call(self, images: tf.Tensor) -> tf.Tensor:
        count, width, patches = images.shape[0], self.first.shape[0], tf.nn.space_to_depth(images, PATCH)
        down, across = (_bicubic(tf.shape(patches)[axis]) for axis in (1, 2))
        positions = across @ tf.reshape(down @ self.kernel, [-1, GRID, width])
        tokens = tf.reshape(self.patches(tf.reshape(patches, [-1, PATCH * PATCH * 3])), [count, -1, width])
        tokens += tf.cast(tf.reshape(positions, [-1, width]), tokens.dtype)
        first = tf.cast(tf.tile(self.first[None, None], [count, 1, 1]), tokens.dtype)
        return tf.reshape(tf.concat([first, tokens], axis=1), [-1, width])


class Block(Module):
    def __init__(self, name: str, width: int, seed: int) -> None:
        super().__init__(name)
        self.norm1, self.norm2 = (LayerNorm(f"{name}.norm{i}", width) for i in (1, 2))
        self.query, self.key, self.value, self.output_ = (
            Dense(f"{name}.{part}", (width, width), seed, std=0.02)
            for part in ("query", "key", "value", "output")
        )
        self.fc1 = Dense(f"{name}.fc1", (width, 4 * width), seed, std=0.02)
        self.fc2 = Dense(f"{name}.fc2", (4 * width, width), seed, std=0.02)
        self.scale1, self.scale2 = (self.constant_weight(f"scale{i}", width, 1.0) for i in (1, 2))

    def call(self, x: tf.Tensor, images: int) -> tf.Tensor:
        # A processor is a third quicker on parts that stay in its cache. A GPU is quicker on the whole.
        in_parts = x.dtype == tf.float32 and on_cpu()
        attend = _attend_head_by_head if in_parts else _attend
        normed, width = self.norm1(x), x.shape[-1]
        parts = (tf.reshape(part(normed), [images, -1, width]) for part in (self.query, self.key, self.value))
        x += self.output_(tf.reshape(attend(*parts), [-1, width])) * tf.cast(self.scale1, x.dtype)
        normed = self.norm2(x)
        mixed = self._mix_in_quarters(normed) if in_parts else self.fc2(_gelu(self.fc1(normed)))
        return x + mixed * tf.cast(self.scale2, x.dtype)

    def _mix_in_quarters(self, x: tf.Tensor) -> tf.Tensor:
        """fc2(gelu(fc1(x))), for a quarter of the hidden units at a time."""
        weights = (
            tf.split(self.fc1.kernel, 4, axis=1),
            tf.split(self.fc1.bias, 4),
            tf.split(self.fc2.kernel, 4),
        )
        total = tf.convert_to_tensor(self.fc2.bias)
        for first, bias, second in zip(*weights, strict=True):
            with tf.control_dependencies([total]):
                total = _gelu(tf.nn.bias_add(x @ first, bias)) @ second + total
        return total


def _attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Each is (B, tokens, width), and so is the result."""
    images, _, width = query.shape
    query, key, value = (
        tf.transpose(tf.reshape(x, [images, -1, width // HEAD_WIDTH, HEAD_WIDTH]), [0, 2, 1, 3])
        for x in (query, key, value)
    )
    weights = tf.nn.softmax(tf.matmul(query * HEAD_WIDTH**-0.5, key, transpose_b=True))
    return tf.reshape(tf.transpose(weights @ value, [0, 2, 1, 3]), [images, -1, width])


def _attend_head_by_head(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """The same. Softmax's division comes last, where there is far less to divide."""
    count = query.shape[-1] // HEAD_WIDTH
    of_heads = (tf.split(x, count, axis=2) for x in (query * HEAD_WIDTH**-0.5, key, value))
    heads: list[tf.Tensor] = []
    for queries, keys, values in zip(*of_heads, strict=True):
        with tf.control_dependencies(heads[-1:]):
            scores = tf.matmul(queries, keys, transpose_b=True)
            weights = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, axis=2, keepdims=True)))
            heads.append(weights @ values / tf.reduce_sum(weights, axis=2, keepdims=True))
    return tf.concat(heads, axis=2)


def _gelu(x: tf.Tensor) -> tf.Tensor:
    """`tf.nn.gelu` uses erfc, which ONNX lacks."""
    return 0.5 * x * (1.0 + tf.math.erf(x / 2**0.5))


def _bicubic(length: tf.Tensor) -> tf.Tensor:
    """(length, GRID), which resamples as PyTorch does. TensorFlow's own has another kernel and border."""
    centres = (tf.cast(tf.range(length), tf.float32) + 0.5) * GRID / tf.cast(length, tf.float32) - 0.5
    taps = tf.floor(centres)[:, None] + [-1.0, 0.0, 1.0, 2.0]
    d, a = tf.abs(taps - centres[:, None]), -0.75
    weights = tf.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    cells = tf.one_hot(tf.cast(tf.clip_by_value(taps, 0, GRID - 1), tf.int32), GRID)
    return tf.reduce_sum(weights[..., None] * cells, axis=1)

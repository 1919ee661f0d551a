"""A backbone's maps of a large image, put together from overlapping tiles.

Only the backbone is tiled. The RPN and the head see whole maps, so no detections need merging.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from frcnn.settings.model import TILE_OVERLAP

Backbone = Callable[[tf.Tensor, tf.Tensor], list[tf.Tensor]]  # images and their sizes, to maps


class _Axis(NamedTuple):
    """The tiles along one axis: as few as fit, and then as small. All are multiples of 32."""

    length: tf.Tensor
    side: tf.Tensor
    starts: tf.Tensor

    @classmethod
    def of(cls, length: tf.Tensor, tile: int) -> "_Axis":
        to_cover = tf.maximum(length - TILE_OVERLAP, 1)
        count = (to_cover - 1) // (tile - TILE_OVERLAP) + 1
        step = ((to_cover - 1) // (32 * count) + 1) * 32
        side = tf.minimum(step + TILE_OVERLAP, length)
        return cls(length, side, tf.minimum(tf.range(count) * step, length - side))

    def sources(self, cells: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The tile, and the cell in it, for each cell of the whole map. A tile has `cells` on this axis."""
        stride = self.side // cells
        places = tf.range(self.length // stride) * stride
        seams = (self.starts[:-1] + self.side + self.starts[1:]) // 2
        tile = tf.reduce_sum(tf.cast(places[:, None] >= seams, tf.int32), axis=1)
        return tile, (places - tf.gather(self.starts, tile)) // stride


def maps_by_tiles(
    backbone: Backbone, canvas: tf.Tensor, size: tf.Tensor, tile: int | None
) -> list[tf.Tensor]:
    """`canvas` (1, height, width, 3) is an image of `size` (2,), padded to a multiple of 32."""
    if tile is None:
        return backbone(canvas, size[None])
    down, across = (_Axis.of(tf.shape(canvas)[axis], tile) for axis in (1, 2))
    columns = tf.size(across.starts)

    def of_tile(number: tf.Tensor) -> list[tf.Tensor]:
        top, left = tf.gather(down.starts, number // columns), tf.gather(across.starts, number % columns)
        window = canvas[:, top : top + down.side, left : left + across.side]
        return [x[0] for x in backbone(window, (size - tf.stack([top, left]))[None])]

    # A loop, so that one tile's activations are in memory at a time.
    numbers = tf.range(tf.size(down.starts) * columns)
    traced = tf.function(of_tile, autograph=False).get_concrete_function(tf.TensorSpec((), tf.int32))
    dtypes = [x.dtype for x in traced.structured_outputs]
    maps = []
    for tiles in tf.map_fn(traced, numbers, fn_output_signature=dtypes, parallel_iterations=1):
        height, width, channels = tf.shape(tiles)[1], tf.shape(tiles)[2], tiles.shape[3]
        (row, y), (column, x) = down.sources(height), across.sources(width)
        cells = ((row[:, None] * columns + column) * height + y[:, None]) * width + x
        maps.append(tf.gather(tf.reshape(tiles, [-1, channels]), cells)[None])
    return maps

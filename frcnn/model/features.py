"""The neck's maps, as the RPN and RoIAlign read them."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf


class Table(NamedTuple):
    """L maps as one tensor, so that one lookup can reach any level."""

    cells: tf.Tensor  # float32 (B, cells, channels), in (level, row, column) order
    shapes: tf.Tensor  # int32 (L, 2)
    starts: tf.Tensor  # int32 (L,), each level's first cell
    maps: tuple[tf.Tensor, ...]  # from which it was made


class Features(NamedTuple):
    """What `Method.score_anchors` is given. `features._replace(maps=...)` is safe to pass on."""

    maps: list[tf.Tensor]  # each (B, height, width, channels), finest first
    base: tf.Tensor | None = None  # the backbone's last map
    anchors: tf.Tensor | None = None  # (A, 4), in (level, row, column, shape) order
    level_sizes: tf.Tensor | None = None  # int32 (L,), the anchors on each level
    image_sizes: tf.Tensor | None = None  # int32 (B, 2), before padding
    image_ids: tf.Tensor | None = None  # strings (B,); empty for an image from outside a dataset
    training: bool | None = None  # a Python bool
    made: Table | None = None  # shared by the RPN and RoIAlign. Read it through `table`.

    def table(self) -> Table:
        """Always of `maps` as they are now. Any other would send the gradient to the wrong place."""
        if self.made is not None and list(map(id, self.made.maps)) == list(map(id, self.maps)):
            return self.made
        shapes = tf.stack([tf.shape(x)[1:3] for x in self.maps])
        cells = tf.concat([tf.reshape(x, [x.shape[0], -1, x.shape[-1]]) for x in self.maps], axis=1)
        starts = tf.cumsum(shapes[:, 0] * shapes[:, 1], exclusive=True)
        return Table(tf.cast(cells, tf.float32), shapes, starts, tuple(self.maps))


def as_features(maps: Sequence[tf.Tensor], base: tf.Tensor | None = None) -> Features:
    features = Features(list(maps), base)
    return features._replace(made=features.table())

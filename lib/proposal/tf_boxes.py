"""Box arithmetic in TensorFlow, on tensors (..., 4) of (x1, y1, x2, y2). `proposal.boxes` is its twin.

Arguments broadcast against each other, everything is differentiable, and every op can be exported.
"""

import tensorflow as tf

from proposal.boxes import MAX_LOG_SCALE

__all__ = ["area", "clip", "decode", "encode", "intersection", "iou"]


def area(boxes: tf.Tensor) -> tf.Tensor:
    """Width times height; 0 for an empty or inverted box.

    Examples:
        >>> float(tf_boxes.area(tf.constant([0.0, 0, 10, 10])))  # (..., 4) to (...)
        100.0
    """
    x1, y1, x2, y2 = tf.unstack(boxes, 4, axis=-1)
    return tf.nn.relu(x2 - x1) * tf.nn.relu(y2 - y1)


def intersection(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """The area that each box of `a` shares with its partner in `b`.

    Examples:
        >>> float(tf_boxes.intersection(tf.constant([0.0, 0, 10, 10]), tf.constant([5.0, 5, 20, 20])))
        25.0
    """
    _require_partners(tf.convert_to_tensor(a).shape, tf.convert_to_tensor(b).shape)
    # One coordinate at a time, so that broadcasting runs along the boxes and not across their four numbers.
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = (tf.unstack(boxes, 4, axis=-1) for boxes in (a, b))
    width = tf.nn.relu(tf.minimum(ax2, bx2) - tf.maximum(ax1, bx1))
    return width * tf.nn.relu(tf.minimum(ay2, by2) - tf.maximum(ay1, by1))


def iou(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Intersection over union of each box of `a` with its partner in `b`. `iou(a[:, None], b)` pairs all.

    Examples:
        >>> float(tf_boxes.iou(tf.constant([0.0, 0, 10, 10]), tf.constant([0.0, 0, 10, 5])))
        0.5
    """
    inter = intersection(a, b)
    return inter / tf.maximum(area(a) + area(b) - inter, 1e-12)


def decode(deltas: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    """Move each anchor's centre by (dx, dy) of its size, and scale it by exp(dw, dh), capped.

    Examples:
        >>> tf_boxes.decode(tf.constant([0.5, 0, 0, 0]), tf.constant([0.0, 0, 10, 10])).numpy().tolist()
        [5.0, 0.0, 15.0, 10.0]
    """
    shift, log_scale = tf.split(deltas, 2, axis=-1)
    low, high = tf.split(anchors, 2, axis=-1)
    size = high - low
    centre = low + 0.5 * size + shift * size
    half = 0.5 * size * tf.exp(tf.minimum(log_scale, MAX_LOG_SCALE))
    return tf.concat([centre - half, centre + half], axis=-1)


def encode(targets: tf.Tensor, anchors: tf.Tensor, where: tf.Tensor | None = None) -> tf.Tensor:
    """The deltas that `decode` turns into `targets`; zeros outside `where`, whose boxes may have no area.

    Examples:
        >>> tf_boxes.encode(tf.constant([5.0, 0, 15, 10]), tf.constant([0.0, 0, 10, 10])).numpy().tolist()
        [0.5, 0.0, 0.0, 0.0]
    """
    if where is not None:
        targets, anchors = (tf.where(where[..., None], x, [0.0, 0.0, 1.0, 1.0]) for x in (targets, anchors))
    (low, high), (target_low, target_high) = (tf.split(x, 2, axis=-1) for x in (anchors, targets))
    size, target_size = high - low, target_high - target_low
    shift = (target_low + 0.5 * target_size) - (low + 0.5 * size)
    return tf.concat([shift / size, tf.math.log(target_size / size)], axis=-1)


def clip(boxes: tf.Tensor, image_sizes: tf.Tensor) -> tf.Tensor:
    """Cut boxes (B, N, 4) to their images (B, 2) of (height, width); or (N, 4) to one image (2,).

    Examples:
        >>> tf_boxes.clip(tf.constant([[-5.0, 0, 50, 50]]), tf.constant([20, 30])).numpy().tolist()
        [[0.0, 0.0, 30.0, 20.0]]
    """
    limit = tf.gather(tf.cast(image_sizes, boxes.dtype), [1, 0, 1, 0], axis=-1)
    return tf.minimum(tf.maximum(boxes, 0.0), tf.expand_dims(limit, -2))


def _require_partners(a: tf.TensorShape, b: tf.TensorShape) -> None:
    try:
        tf.broadcast_static_shape(a, b)
    except ValueError:
        raise ValueError(
            f"proposal.tf_boxes compares each box with its partner, and {a} and {b} do not broadcast. "
            "For every pair, as proposal.boxes.iou gives, pass a[..., :, None, :] and b[..., None, :, :]"
        ) from None

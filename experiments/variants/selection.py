"""The gradient through the selection: through top-k and NMS, which the built-in rules hold fixed.

Each adds the loss `selection`: the share of objects that the first few proposals miss. The boxes are held
fixed, so the loss reaches the objectness only by changing which boxes NMS keeps.
"""

import keras
import numpy as np
import tensorflow as tf

import proposal
from frcnn.method import Forward, Method
from proposal.boxes import Floats, Indices
from proposal.gradients import black_box, perturbed, score_function
from proposal.tf_boxes import clip, decode, iou

LEAST_IOU, FULL_IOU = 0.45, 0.95  # a box's worth to an object rises between these, as its average recall does


class Selection(Method):
    """The loss, but for the estimator. Of an image's `pool` best anchors, NMS keeps the first `keep`."""

    def __init__(self, keep: int = 10, pool: int = 1000, samples: int = 64, scale: float = 1.0) -> None:
        self.keep, self.pool, self.samples, self.scale = keep, pool, samples, scale

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        batch, rpn = forward.batch, forward.rpn
        # A diverged RPN is reported by its own losses.
        all_logits, deltas = (tf.where(tf.math.is_finite(x), x, 0.0) for x in (rpn.logits, rpn.deltas))
        logits, index = tf.math.top_k(all_logits, tf.minimum(self.pool, tf.shape(rpn.logits)[1]))
        anchors = tf.gather(rpn.anchors, index, batch_dims=rpn.anchors.shape.rank - 2)
        boxes = tf.stop_gradient(clip(decode(tf.gather(deltas, index, batch_dims=1), anchors), batch.sizes))
        levels = tf.reduce_sum(tf.cast(index[..., None] >= tf.cumsum(rpn.level_sizes), tf.int64), axis=-1)
        overlaps = iou(boxes[:, None], batch.boxes[:, :, None])
        worth = tf.clip_by_value((overlaps - LEAST_IOU) / (FULL_IOU - LEAST_IOU), 0, 1)
        keys = tf.cast(self.random(batch, 2, "selection") * 2**24, tf.int64)
        missed = [
            self.missed(
                logits[i], boxes[i], levels[i], tf.boolean_mask(worth[i], batch.is_object[i]), keys[i]
            )
            for i in range(logits.shape[0])
        ]
        return super().losses(forward) | {"selection": tf.add_n(missed)}

    def missed(
        self, logits: tf.Tensor, boxes: tf.Tensor, levels: tf.Tensor, worth: tf.Tensor, key: tf.Tensor
    ) -> tf.Tensor:
        """For one image. `worth` (G, N) is each box's to each object."""
        raise NotImplementedError

    def first_kept(self, scores: Floats, boxes: Floats, levels: Indices) -> Indices:
        """For draws of scores (S, N), the rows (S, keep) that NMS keeps, padded with -1."""
        settings = self.settings.proposals
        return proposal.nms_many(
            boxes, scores, settings.iou_threshold, self.keep, groups=levels, backend=settings.backend
        )


def share_missed(rows: Indices, worth: Floats) -> Floats:
    """(S,): 1 less the mean over objects of the worth of the best of `rows` (S, keep). 0 without objects."""
    best = np.where(rows >= 0, worth[:, rows], 0).max(axis=2, initial=0)
    return (1 - best).sum(axis=0) / max(len(worth), 1)


class PerturbedSelection(Selection):
    """The mean loss under Gumbel noise of size `scale` on the logits, and its unbiased gradient."""

    def build(self) -> None:
        def loss(scores: Floats, boxes: Floats, levels: Indices, worth: Floats) -> Floats:
            return share_missed(self.first_kept(scores, boxes, levels), worth)

        self.estimate: keras.layers.Layer = perturbed(
            loss, samples=self.samples, scale=self.scale, noise="gumbel", vectorized=True
        )

    def missed(
        self, logits: tf.Tensor, boxes: tf.Tensor, levels: tf.Tensor, worth: tf.Tensor, key: tf.Tensor
    ) -> tf.Tensor:
        return tf.reshape(self.estimate(logits, boxes, levels, worth, key=key), [])


class SampledSelection(Selection):
    """Each box takes part in NMS with a chance of sigmoid(logit / `scale`), which REINFORCE trains."""

    def build(self) -> None:
        def loss(present: Floats, logits: Floats, boxes: Floats, levels: Indices, worth: Floats) -> Floats:
            # The absent come last, where they suppress none of the others.
            rows = self.first_kept(np.where(present, logits, logits.min() - 1), boxes, levels)
            return share_missed(np.where(np.take_along_axis(present, rows, axis=1), rows, -1), worth)

        self.estimate = score_function(loss, samples=self.samples, vectorized=True)

    def missed(
        self, logits: tf.Tensor, boxes: tf.Tensor, levels: tf.Tensor, worth: tf.Tensor, key: tf.Tensor
    ) -> tf.Tensor:
        return tf.reshape(self.estimate(logits / self.scale, logits, boxes, levels, worth, key=key), [])


class BlackBoxSelection(Selection):
    """NMS runs again on logits that the loss has raised by up to `scale`, and the results are compared."""

    def build(self) -> None:
        def kept(logits: Floats, boxes: Floats, levels: Indices) -> np.ndarray:
            return np.isin(np.arange(len(logits)), self.first_kept(logits[None], boxes, levels))

        self.estimate = black_box(kept, scale=self.scale)

    def missed(
        self, logits: tf.Tensor, boxes: tf.Tensor, levels: tf.Tensor, worth: tf.Tensor, key: tf.Tensor
    ) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(logits)
            kept = self.estimate(logits, boxes, levels)
        best = tf.reduce_max(worth * tf.stop_gradient(kept), axis=1, keepdims=True)
        objects = tf.maximum(tf.cast(tf.shape(worth)[0], tf.float32), 1)
        # A maximum has no slope for the boxes that lose, so each gets the slope of what it would add.
        gain = tf.reduce_sum(tf.nn.relu(worth - best), axis=0) / objects
        # Taken here, since the loss's weight would otherwise scale the move, and not the gradient.
        slope = tf.stop_gradient(tape.gradient(kept, logits, -gain))
        return tf.reduce_sum(1 - best) / objects + tf.reduce_sum(slope * (logits - tf.stop_gradient(logits)))

"""More of the RPN's own box loss, which needs no gradient through proposals."""

import tensorflow as tf

from frcnn.method import Forward, Method, mean_over_sample, smooth_l1
from proposal.tf_boxes import encode


class Dense(Method):
    """The control: the RPN's own box loss, on the anchors of the sampled foreground proposals."""

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        sample = forward.stages["head"].sample
        index = sample.pick(forward.proposals.anchor_index, -1)
        counted, index = sample.positive & (index >= 0), tf.maximum(index, 0)
        wanted = encode(sample.truth, tf.gather(forward.rpn.anchors, index), counted)
        error = tf.gather(forward.rpn.deltas, index, batch_dims=1) - wanted
        dense = mean_over_sample(smooth_l1(error, self.settings.train.box_loss_beta), sample, counted)
        return super().losses(forward) | {"dense": dense}

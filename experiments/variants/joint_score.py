"""One score from both stages."""

import tensorflow as tf

from frcnn.method import Forward, Method, Prediction, ScoredBoxes
from frcnn.method.losses import head_losses
from proposal.layer import PaddedProposals


class Joint(Method):
    """A class's log-odds are the head's plus the proposal's objectness, in training and in testing.

    So the class loss has a true derivative for the objectness. An added true box has log-odds of 0.
    """

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        proposals, sample, prediction = forward.stages["head"]
        joint = _with_prior(prediction, sample.pick(proposals.logits, 0))
        return super().losses(forward) | {"head_class": head_losses(joint, sample, 0)[0]}

    def detections(
        self, predictions: dict[str, Prediction], proposals: PaddedProposals, size: tf.Tensor
    ) -> ScoredBoxes:
        return super().detections(
            {"head": _with_prior(predictions["head"], proposals.logits)}, proposals, size
        )


def _with_prior(prediction: Prediction, objectness: tf.Tensor) -> Prediction:
    classes, background = prediction.logits[..., :-1], prediction.logits[..., -1:]
    return prediction._replace(logits=tf.concat([classes + objectness[..., None], background], axis=-1))

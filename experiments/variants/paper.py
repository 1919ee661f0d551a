"""The test-time ablations of the Faster R-CNN paper's Table 2. They are for a study's `evaluations`."""

import tensorflow as tf

from frcnn.method import Features, Method
from proposal import Candidates, ProposalConfig
from proposal.boxes import Indices


class NoScores(Method):
    """Proposals drawn at random, with no NMS. Set `test.pre_nms_top_n` above any level's size."""

    def choose_proposals(self, candidates: Candidates, config: ProposalConfig, training: bool) -> Indices:
        return candidates.rng.permutation(len(candidates.boxes))


class NoRegression(Method):
    """The anchors themselves are the proposals."""

    def score_anchors(self, features: Features) -> tuple[tf.Tensor, tf.Tensor]:
        logits, deltas = self.detector.rpn(features)
        return logits, tf.zeros_like(deltas)

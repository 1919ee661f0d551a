"""What a head hands on at test time, and `describe`."""

import numpy as np
import pytest

import frcnn
from frcnn.data.scenes import generate

IMAGE = generate("val").examples[0].source
ALL = {"test.flip": True, "test.head_passes": 2, "test.vote_iou": 0.6}
NONE = {"test.flip": False, "test.head_passes": 1, "test.vote_iou": None}


def detected(run, settings, way=None):
    own = {"method.name": "own_training:ScoredByLeftEdge", "method.options.way": way} if way else {}
    return tuple(frcnn.load(run, settings=settings | own).detect(IMAGE))


@pytest.mark.parametrize("way", ["extras", "self"])
def test_a_head_that_hands_on_more_does_without_the_mirror_the_second_pass_and_voting(trained_run, way):
    with pytest.warns(UserWarning, match=r"without test\.flip, test\.head_passes, test\.vote_iou"):
        np.testing.assert_equal(detected(trained_run, ALL, way), detected(trained_run, NONE, way))


def test_a_head_with_only_logits_and_deltas_keeps_them(trained_run):
    plain = detected(trained_run, ALL)
    np.testing.assert_equal(detected(trained_run, ALL, "not at all"), plain)
    assert not np.array_equal(plain[0], detected(trained_run, NONE)[0])


def test_described_proposals_have_the_scores_of_their_detections(trained_run):
    detector, image = frcnn.load(trained_run, settings=NONE), IMAGE.repeat(2, axis=0).repeat(2, axis=1)
    features, class_scores = detector.describe(image, detector.propose(image).boxes)
    found = detector.detect(image)
    assert found.scores[0] == pytest.approx(class_scores[:, :-1].max(), abs=1e-4)
    for score, label in zip(found.scores, found.labels, strict=True):
        assert np.abs(class_scores[:, label] - score).min() < 1e-4
    weights = frcnn.Run(trained_run).checkpoints.weights()
    odds = np.exp(features @ weights["head.logits.kernel"] + weights["head.logits.bias"])
    np.testing.assert_allclose(class_scores, odds / odds.sum(axis=1, keepdims=True), atol=1e-4)
    assert [each.shape for each in detector.describe(image, [])] == [(0, 256), (0, 5)]
    with pytest.raises(frcnn.InputError, match="finite boxes"):
        detector.describe(image, [10, 10, 20, 20, 0.9])

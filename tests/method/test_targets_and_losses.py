import math

import numpy as np
import pytest
import tensorflow as tf

from detector_cases import plain_method, truth_batch
from frcnn.method import BACKGROUND, IGNORED, Labels, Prediction, Sample, sample
from frcnn.method.forward import sample_anchors
from frcnn.method.losses import head_losses, rpn_losses
from frcnn.method.targets import match
from frcnn.model.first_stage import FirstStage
from frcnn.settings.config import Config, parse_overrides, with_settings
from proposal.boxes import iou
from proposal.layer import PaddedProposals


def method(*overrides):
    return plain_method(None, with_settings(Config(), parse_overrides(overrides)))


def random_boxes(random, count):
    corner = random.uniform(0, 80, (count, 2))
    return np.concatenate([corner, corner + random.uniform(2, 40, (count, 2))], 1).astype(np.float32)


def chosen(found):
    """The positives' and the negatives' indices."""
    index, positive, valid = (x[0].numpy() for x in (found.index, found.positive, found.valid))
    return sorted(index[positive]), sorted(index[valid & ~positive])


def test_matching_agrees_with_numpy_across_chunks():
    random = np.random.default_rng(0)
    boxes, truth = random_boxes(random, 300), random_boxes(random, 37)
    found, table = match(tf.constant(boxes[None]), truth_batch(truth)), iou(truth, boxes)
    np.testing.assert_allclose(found.iou[0], table.max(axis=0), atol=1e-6)
    np.testing.assert_array_equal(found.truth[0], table.argmax(axis=0))
    np.testing.assert_array_equal(
        found.is_closest[0], (table == table.max(axis=1, keepdims=True)).any(axis=0)
    )


@pytest.mark.parametrize(("ignore_crowds", "negatives"), [(True, [2]), (False, [2, 4, 5])])
def test_anchor_labels_by_hand(ignore_crowds, negatives):
    anchors = [
        [0, 0, 10, 8],  # IoU 0.8
        [0, 0, 10, 5],  # 0.5: neither
        [0, 0, 10, 2],  # 0.2
        [50, 0, 52, 10],  # 0.2, but the second object has no better
        [100, 100, 140, 140],  # the crowd itself
        [110, 110, 115, 115],  # inside it
    ]
    batch = truth_batch([[0, 0, 10, 10], [50, 0, 60, 10], [100, 100, 140, 140]], crowd=[False, False, True])
    found = sample_anchors(
        method(f"train.ignore_crowds={ignore_crowds}"), at(tf.constant(anchors, tf.float32)), batch
    )
    assert chosen(found) == ([0, 3], negatives)


def at(anchors):
    return FirstStage(None, tf.zeros((1, len(anchors))), None, anchors, None)


def test_an_image_without_objects_has_only_negatives():
    anchors = tf.constant(random_boxes(np.random.default_rng(0), 5))
    assert chosen(sample_anchors(method(), at(anchors), truth_batch([[0, 0, 0, 0]]))) == ([], [0, 1, 2, 3, 4])


def test_regions_include_the_objects_but_not_crowds_or_padding():
    boxes = tf.constant([[[0.0, 0, 10, 5], [0, 0, 10, 4], [100, 100, 140, 140], [0, 0, 0, 0]]])
    index = tf.constant([[7, 8, 9, -1]], tf.int64)
    batch = truth_batch([[0, 0, 10, 10], [100, 100, 140, 140], [0, 0, 0, 0]], crowd=[False, True, False])
    regions = method().sample_regions(
        PaddedProposals(boxes, tf.ones((1, 4)), index, index >= 0), batch, "head"
    )
    assert chosen(regions) == ([0, 4], [1])
    assert sorted(regions.pick(index, -1)[0].numpy())[-3:] == [-1, 7, 8]


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"), [(30, 60, (4, 12)), (1, 60, (1, 15)), (30, 2, (4, 2))]
)
def test_sampling_keeps_to_the_shares(positives, negatives, expected):
    number = tf.range(100)[None]
    batch = truth_batch([[0, 0, 9, 9]])
    label = tf.where(number < positives, 0, tf.where(number >= 100 - negatives, BACKGROUND, IGNORED))
    labels, keys = Labels(0 * number, tf.zeros((1, 100)), label), method().random(batch, 100, "test")
    ups, downs = chosen(sample(tf.zeros((100, 4)), labels, keys, batch, 16, 0.25))
    assert (len(set(ups)), len(set(downs))) == expected
    assert max(ups) < positives and min(downs) >= 100 - negatives


def test_each_image_purpose_and_stream_has_its_own_keys():
    two, second = (truth_batch([])._replace(seeds=seeds) for seeds in ([[1, 2], [3, 4]], [[3, 4]]))
    draws = [method().random(two, 8, purpose) for purpose in ("anchors", "head regions", "mine", "other")]
    draws = np.concatenate([*draws, method("train.sampling_stream=1").random(two, 8, "anchors")])
    assert len(np.unique(draws)) == draws.size
    np.testing.assert_array_equal(method().random(second, 8, "anchors")[0], draws[1])


# A positive, a negative and padding. The positive's box is 1 px left of its object: a target dx of 0.1.
BOXES = tf.constant([[[0.0, 0, 10, 10], [50, 50, 60, 60], [0, 0, 0, 0]]])
SAMPLE = Sample(
    tf.constant([[0, 1, 0]]),
    BOXES,
    truth=tf.constant([[[1.0, 0, 11, 10]] * 3]),
    match=None,
    iou=None,
    label=tf.constant([[1, BACKGROUND, IGNORED]]),
)


@pytest.mark.parametrize(("beta", "box"), [(0, 0.1 + 2), (0.5, 0.5 * 0.1**2 / 0.5 + 2 - 0.25)])
def test_rpn_losses_by_hand(beta, box):
    deltas = tf.constant([[[0.0, 2, 0, 0], [9, 9, 9, 9], [9, 9, 9, 9]]])
    losses = rpn_losses(
        FirstStage(None, tf.constant([[0, math.log(3), 9]]), deltas, None, None), SAMPLE, beta
    )
    np.testing.assert_allclose(list(losses.values()), [(math.log(2) + math.log(4)) / 2, box / 2], rtol=1e-6)


def test_head_losses_by_hand():
    logits = tf.math.log([[[1.0, 2, 1], [1, 1, 6], [9, 1, 1]]])
    deltas = np.full((1, 3, 2, 4), 9, np.float32)
    deltas[0, 0, 1] = [0.25, 0, 0, 0]  # the target is 10 * 0.1
    losses = head_losses(Prediction(BOXES, SAMPLE.valid, logits, tf.constant(deltas)), SAMPLE, 0)
    np.testing.assert_allclose(losses, [-(math.log(2 / 4) + math.log(6 / 8)) / 2, 0.75 / 2], rtol=1e-6)

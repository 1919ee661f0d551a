"""From the head's outputs to detections, by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from detector_cases import plain_method
from frcnn.inference.graph import NO_INFO, find, first_stage_of
from frcnn.method.create import create_method
from frcnn.model.features import Features
from frcnn.model.first_stage import FirstStage
from frcnn.settings.config import with_settings
from overrides import configured

REGIONS = np.array([[10, 10, 50, 50], [10, 10, 50, 34], [70, 70, 110, 110]], np.float32)  # IoU 0.6, and apart
SCORES = np.array([[0.6, 0.04, 0.36], [0.5, 0.3, 0.2], [0.01, 0.2, 0.79]], np.float32)  # background last


def detector_that_says(deltas, portable):
    """Proposes REGIONS, and gives them SCORES and `deltas` for each of two classes."""
    rpn = FirstStage(Features([]), tf.constant([[3.0, 2, 1]]), tf.zeros((1, 3, 4)), tf.constant(REGIONS), [3])
    head = (tf.math.log(SCORES[None]), tf.constant(np.broadcast_to(deltas, (1, 3, 2, 4)), tf.float32))
    return SimpleNamespace(
        backbone_maps=lambda *_: [],
        first_stage=lambda *_: rpn,
        pool=lambda *_: None,
        head=lambda _: head,
        portable=portable,
    )


def detect(deltas, portable=False, passes=1, vote="null"):
    config = configured(
        "demo", ["test.post_nms_top_n=3", f"test.head_passes={passes}", f"test.vote_iou={vote}"]
    )
    return find(plain_method(detector_that_says(deltas, portable), config), tf.zeros((256, 256, 3), tf.uint8))


@pytest.mark.parametrize("portable", [False, True])
def test_boxes_suppress_only_their_own_class(portable):
    found = detect(0, portable)
    assert found.labels.numpy().tolist() == [0, 1, 1]
    np.testing.assert_allclose(found.scores, [0.6, 0.3, 0.2], rtol=1e-6)
    np.testing.assert_allclose(found.boxes, 2 * REGIONS)


def test_each_further_pass_starts_from_the_box_of_the_likeliest_class():
    deltas = [[1, 0, 0, 0], [0, 1, 0, 0]]  # a tenth of the box: class 0 to the right, class 1 down
    moved = detect(deltas, passes=3).boxes / 2 - REGIONS
    np.testing.assert_allclose(moved[:, :2], [[12, 0], [8, 2.4], [0, 12]], atol=1e-4)


def test_suppressed_boxes_of_the_same_class_vote():
    expected = REGIONS.copy()
    expected[0, 3] = (0.6 * 50 + 0.5 * 34) / 1.1
    np.testing.assert_allclose(detect(0, vote=0.55).boxes, 2 * expected, rtol=1e-6)
    np.testing.assert_allclose(detect(0, vote=0.65).boxes, 2 * REGIONS, rtol=1e-6)


@pytest.mark.parametrize(("trained_on_flips", "share"), [(True, 0.5), (False, 0)])
def test_the_mirrored_image_has_half_a_say_if_training_flipped(trained_on_flips, share):
    """The mirrored head moves a box right by a tenth for each 100 pixels of its x1, and doubles the odds."""
    plain, mirrored = Features([]), Features([None])
    detector = detector_that_says(0, False)
    usual, rpn = detector.head(None), detector.first_stage()

    def head(pooled):
        features, boxes = pooled
        if not features.maps:
            return usual
        return usual[0] + np.log([2, 2, 1]), usual[1] + boxes[:, :, None, :1] / 100 * [1, 0, 0, 0]

    detector.first_stage = lambda *_: rpn._replace(features=plain)
    detector.features, detector.pool, detector.head = lambda *_: mirrored, lambda *given: given, head
    config = configured("demo", ["test={flip: true, head_passes: 1, vote_iou: null, post_nms_top_n: 3}"])
    config = with_settings(config, {"train.flip": trained_on_flips})
    found = find(plain_method(detector, config), tf.zeros((128, 128, 3), tf.uint8))
    # The first region, from 10 to 50, begins at 128 - 50 in the mirror.
    np.testing.assert_allclose(found.boxes[0], REGIONS[0] - share * 0.078 * 40 * np.array([1, 0, 1, 0]), 1e-5)
    np.testing.assert_allclose(found.scores[0], 0.6 * 2**share / (0.64 * 2**share + 0.36), 1e-5)


def test_the_mirrored_features_are_those_of_the_mirrored_image():
    method = create_method(configured("demo", ["test.flip=true"]), 4, seed=0)
    image = np.random.default_rng(0).integers(0, 256, (128, 150, 3), np.uint8)  # which needs padding
    mirrored = first_stage_of(method, tf.constant(image), NO_INFO, ()).mirrored
    expected = first_stage_of(method, tf.constant(image[:, ::-1]), NO_INFO, ()).rpn.features
    np.testing.assert_allclose(mirrored.maps[0], expected.maps[0], atol=1e-5)

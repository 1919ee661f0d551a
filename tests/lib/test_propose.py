"""`propose`, by hand and against TensorFlow's own proposal arithmetic."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from proposal import ProposalConfig, propose
from proposal.boxes import base_anchors, grid_anchors

ANCHORS = [[0, 0, 10, 10], [10, 0, 20, 10], [30, 10, 50, 30], [50, 0, 60, 10], [20, 12, 22, 18]]
# Anchor 1 lands on (1, 0, 11, 10), an IoU of 9 / 11 with anchor 0. In the 20 x 40 image, anchor 2 is cut to a
# quarter and anchor 3 to nothing.
DELTAS = [[0, 0, 0, 0], [-0.9, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
INPUTS = {"logits": [3, 4, 2, 5, 1], "deltas": DELTAS, "anchors": ANCHORS, "image_size": (20, 40)}


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_five_anchors_by_hand(backend):
    boxes, logits, index = propose(**INPUTS, config=ProposalConfig(backend=backend))
    assert_allclose(boxes, [[1, 0, 11, 10], [30, 10, 40, 20], [20, 12, 22, 18]], atol=1e-5)
    assert (logits.tolist(), index.tolist()) == ([4, 2, 1], [1, 2, 4])
    assert (boxes.dtype, logits.dtype, index.dtype) == (np.float32, np.float32, np.int64)


@pytest.mark.parametrize(
    ("settings", "level_sizes", "expected"),
    [
        ({"iou_threshold": 0.9}, None, [1, 0, 2, 4]),
        ({"min_size": 2}, None, [1, 2]),  # a side equal to min_size is dropped
        ({"min_size": 10.5}, None, []),
        ({"pre_nms_top_n": 3}, None, [1]),  # the empty box takes one of the three places
        ({"post_nms_top_n": 2}, None, [1, 2]),
        ({}, [1, 4], [1, 0, 2, 4]),  # levels do not suppress each other
        ({"pre_nms_top_n": 1}, [2, 0, 1, 2], [1, 2]),
    ],
)
def test_each_setting(settings, level_sizes, expected):
    proposals = propose(**INPUTS, config=ProposalConfig(**settings), level_sizes=level_sizes)
    assert proposals.anchor_index.tolist() == expected
    assert proposals.boxes.shape == (len(expected), 4)


def test_no_anchors_give_no_proposals():
    assert propose(np.zeros(0), np.zeros((0, 4)), np.zeros((0, 4)), (9, 9), ProposalConfig()).boxes.shape == (
        0,
        4,
    )


@pytest.mark.filterwarnings("error")
def test_huge_deltas_give_finite_boxes():
    deltas = [[3e38, 0, 0, 0], [0, 0, 3e38, 3e38]]
    assert propose([2, 1], deltas, ANCHORS[:2], (20, 40), ProposalConfig()).boxes.tolist() == [[0, 0, 40, 20]]


def test_agrees_with_tensorflow_level_by_level():
    import tensorflow as tf

    rng = np.random.default_rng(0)
    levels = [grid_anchors(base_anchors([4 * s], [0.5, 1, 2]), (96 // s, 128 // s), s) for s in (4, 8, 16)]
    sizes, anchors = [len(level) for level in levels], np.concatenate(levels)
    logits, deltas = rng.normal(size=len(anchors)), rng.normal(0, 0.3, anchors.shape)
    found = []
    for rows in np.split(np.arange(len(anchors)), np.cumsum(sizes)[:-1]):
        rows = rows[tf.math.top_k(logits[rows], min(300, len(rows))).indices.numpy()]
        (x1, y1, x2, y2), (dx, dy, dw, dh) = anchors[rows].T, deltas[rows].T
        x, y = (x1 + x2) / 2 + dx * (x2 - x1), (y1 + y2) / 2 + dy * (y2 - y1)
        w, h = (x2 - x1) * np.exp(dw), (y2 - y1) * np.exp(dh)
        boxes = np.clip(np.transpose([x - w / 2, y - h / 2, x + w / 2, y + h / 2]), 0, [120, 90, 120, 90])
        large = (boxes[:, 2] - boxes[:, 0] > 6) & (boxes[:, 3] - boxes[:, 1] > 6)
        rows, boxes = rows[large], boxes[large]
        kept = tf.image.non_max_suppression(boxes.astype("f4"), logits[rows].astype("f4"), 300, 0.5).numpy()
        found += zip(logits[rows[kept]], rows[kept], boxes[kept], strict=True)
    _, index, boxes = zip(*sorted(found, reverse=True)[:250], strict=True)

    ours = propose(logits, deltas, anchors, (90, 120), ProposalConfig(300, 250, 0.5, 6), sizes)
    assert_array_equal(ours.anchor_index, index)
    assert_allclose(ours.boxes, boxes, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": [3, 4, 2, np.inf, 1]}, "logits .* row 3"),
        ({"deltas": [*DELTAS[:4], [0, np.nan, 0, 0]]}, "deltas .* row 4"),  # though it is not among the best
        ({"anchors": [ANCHORS[0], [0, 0, np.nan, 1], *ANCHORS[2:]]}, "anchors .* row 1"),
        ({"logits": [[3, 4, 2, 5, 1]]}, r"not \(1, 5\), \(5, 4\)"),
        ({"anchors": ANCHORS[:4]}, r"and \(4, 4\)"),
        ({"config": {"min_size": 1}}, "config must be a ProposalConfig"),
        ({"image_size": (20, 0)}, "image_size"),
        ({"image_size": (20, 40, 3)}, "image_size"),
        ({"level_sizes": [2, 2]}, "add up to the 5 anchors"),
        ({"level_sizes": [6, -1]}, "level_sizes"),
    ],
)
def test_bad_inputs(change, message):
    with pytest.raises(ValueError, match=message):
        propose(**INPUTS | {"config": ProposalConfig(pre_nms_top_n=2)} | change)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pre_nms_top_n", 0),
        ("post_nms_top_n", 10.0),
        ("iou_threshold", -0.1),
        ("min_size", np.nan),
        ("min_size", -1),
        ("backend", "gpu"),
    ],
)
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=name):
        ProposalConfig(**{name: value})


def test_settings_are_frozen_and_may_name_a_back_end_that_is_not_here():
    config = ProposalConfig(backend="cuda:999")
    assert dataclasses.astuple(config) == (2000, 1000, 0.7, 0.0, "cuda:999")
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.min_size = 1

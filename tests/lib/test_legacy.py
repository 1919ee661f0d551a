"""The drop-in for py-faster-rcnn's and Faster-RCNN_TF's proposal layer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from proposal import ProposalConfig
from proposal.legacy import generate_anchors, proposal_layer

NINE_ANCHORS = [
    [-84, -40, 99, 55],
    [-176, -88, 191, 103],
    [-360, -184, 375, 199],
    [-56, -56, 71, 71],
    [-120, -120, 135, 135],
    [-248, -248, 263, 263],
    [-36, -80, 51, 95],
    [-80, -168, 95, 183],
    [-168, -344, 183, 359],
]


def one_row(foreground, deltas=0, im_info=(100, 100, 1), stride=16, **settings):
    """A map of one row, with the single anchor (0, 0, 15, 15) in each cell."""
    scores = np.array([[[1 - np.array(foreground)], [foreground]]])
    deltas = np.broadcast_to(deltas, (len(foreground), 4)).T[None, :, None]
    config = ProposalConfig(**{"min_size": 16} | settings)
    return proposal_layer(scores, deltas, im_info, config, stride, [1], anchor_ratios=[1])


def random_blobs(height=10, width=14):
    rng = np.random.default_rng(0)
    return rng.random((1, 18, height, width), np.float32), rng.normal(0, 0.4, (1, 36, height, width)).astype(
        "f4"
    )


def test_the_nine_base_anchors():
    assert generate_anchors().tolist() == NINE_ANCHORS


def test_zero_deltas_widen_an_anchor_by_one_as_the_original_does():
    rois = one_row([0.2, 0.9])
    assert_array_equal(rois, np.array([[0, 16, 0, 32, 16], [0, 0, 0, 16, 16]], np.float32), strict=True)


def test_decoding_has_no_cap_and_clips_to_the_last_pixel():
    assert_allclose(one_row([1], [1, 2, np.log(2), 0]), [[0, 8, 32, 40, 48]], atol=1e-5)
    assert one_row([1], [0, 0, 200, 200], im_info=(3000, 5000, 1)).tolist() == [[0, 0, 0, 4999, 2999]]


def test_the_smallest_side_is_inclusive_and_follows_the_scale():
    assert len(one_row([1], im_info=(100, 16, 1))) == 1  # clipped to x2 = 15, a width of 16
    assert one_row([1], im_info=(100, 15, 1)).shape == (0, 5)
    assert len(one_row([1], im_info=(100, 100, 1.1))) == 0  # 17 is below 17.6


def test_small_boxes_are_dropped_before_the_cut():
    assert one_row([0.9, 0.1], [[0, 0, -1, 0], [0, 0, 0, 0]], pre_nms_top_n=1).tolist() == [
        [0, 16, 0, 32, 16]
    ]


def test_overlap_counts_both_end_pixels():
    # (0, 0, 16, 16) and (3, 0, 19, 16): the IoU is 14 / 20 with the +1, and 13 / 19 = 0.684 without.
    assert len(one_row([0.9, 0.8], stride=3, iou_threshold=0.69)) == 1
    assert len(one_row([0.9, 0.8], stride=3, iou_threshold=0.7)) == 2


def test_agrees_with_a_plain_loop():
    scores, deltas = random_blobs()
    candidates = []
    for y, x, a in np.ndindex(10, 14, 9):
        x1, y1, x2, y2 = np.add(NINE_ANCHORS[a], [16 * x, 16 * y] * 2)
        size, move = np.array([x2 - x1 + 1, y2 - y1 + 1]), deltas[0, 4 * a : 4 * a + 4, y, x]
        centre, half = [x1, y1] + size * (0.5 + move[:2]), size * np.exp(move[2:]) / 2
        low, high = np.clip([centre - half, centre + half], 0, [219, 149])
        if min(high - low + 1) >= 16 * 1.5:
            candidates.append((scores[0, 9 + a, y, x], *low, *high))
    kept = np.empty((0, 4))
    for box in np.array(sorted(candidates, reverse=True))[:600, 1:]:
        inter = np.maximum(np.minimum(box[2:], kept[:, 2:]) - np.maximum(box[:2], kept[:, :2]) + 1, 0).prod(
            axis=1
        )
        areas = (box[2:] - box[:2] + 1).prod() + (kept[:, 2:] - kept[:, :2] + 1).prod(axis=1)
        if (inter / (areas - inter) <= 0.7).all():
            kept = np.vstack([kept, box])
    rois = proposal_layer(scores, deltas, [[150, 220, 1.5]], ProposalConfig(600, 80, 0.7, 16))
    assert_allclose(rois[:, 1:], kept[:80], atol=1e-3)


def test_train_and_test_keep_2000_and_300():
    scores, deltas = random_blobs(38, 63)
    train, test = (proposal_layer(scores, deltas, [600, 1000, 1], key) for key in ("TRAIN", "TEST"))
    assert (len(train), len(test)) == (2000, 300)
    assert_array_equal(train[:300], test)


def test_channels_last_through_py_func_as_faster_rcnn_tf_calls_it():
    import tensorflow as tf

    blobs, im_info = random_blobs(), np.float32([[150, 220, 1]])

    @tf.function
    def rois(scores, deltas):
        return tf.compat.v1.py_func(
            proposal_layer, [scores, deltas, im_info, "TEST", [16], [8, 16, 32]], tf.float32
        )

    assert_array_equal(
        rois(*(blob.transpose(0, 2, 3, 1) for blob in blobs)), proposal_layer(*blobs, im_info, "TEST")
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": np.zeros((2, 18, 10, 14))}, "one image"),
        ({"anchor_scales": [4, 8, 16, 32]}, "12 anchors"),
        ({"anchor_scales": [8, -16, 32]}, "positive"),
        ({"deltas": np.full((1, 36, 10, 14), np.nan)}, "deltas .* row 0"),
        ({"im_info": [150, 220]}, "im_info"),
        ({"cfg_key": "VAL"}, "'TRAIN', 'TEST'"),
        ({"feat_stride": [16, 8]}, "feat_stride"),
    ],
)
def test_bad_arguments(change, message):
    scores, deltas = random_blobs()
    with pytest.raises(ValueError, match=message):
        proposal_layer(
            **{"scores": scores, "deltas": deltas, "im_info": [150, 220, 1], "cfg_key": "TEST"} | change
        )


def test_a_top_n_of_minus_one_is_no_limit():
    scores, deltas = np.random.default_rng(0).uniform(size=(1, 18, 50, 50)), np.zeros((1, 36, 50, 50))
    config = ProposalConfig(-1, -1, iou_threshold=1.0)
    assert len(proposal_layer(scores, deltas, [800, 800, 1], config)) == 9 * 50 * 50

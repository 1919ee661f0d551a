"""Box arithmetic and anchors, worked by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from proposal import tf_boxes
from proposal.boxes import area, base_anchors, clip, decode, encode, grid_anchors, iou


def floats(values):
    return np.array(values, np.float32)


def test_area_has_no_plus_one_and_is_never_negative():
    assert area(floats([[1, 2, 4, 7], [1, 2, 1, 7], [4, 2, 1, 7], [4, 7, 1, 2]])).tolist() == [15, 0, 0, 0]


def test_iou_of_every_pair():
    a = floats([[0, 0, 4, 4], [2, 2, 2, 2]])
    b = floats([[0, 0, 4, 4], [2, 2, 6, 6], [4, 0, 8, 4], [2, 2, 2, 2]])
    assert_allclose(iou(a, b), [[1, 4 / 28, 0, 0], [0, 0, 0, 0]])


def test_decode_moves_by_the_size_and_scales_about_the_centre():
    anchors = floats([[10, 20, 30, 60]] * 3)
    deltas = floats([[0, 0, 0, 0], [0.5, -0.25, 0, 0], [0, 0, np.log(2), np.log(0.5)]])
    assert_allclose(decode(deltas, anchors), [[10, 20, 30, 60], [20, 10, 40, 50], [0, 30, 40, 50]], atol=1e-5)


def test_decode_grows_a_16_pixel_anchor_to_at_most_1000():
    assert_allclose(
        decode(floats([[0, 0, 99, 99]]), floats([[-8, -8, 8, 8]])), [[-500, -500, 500, 500]], 1e-6
    )


def test_clip_takes_height_then_width():
    assert clip(floats([[-5, -5, 70, 70], [1, 2, 3, 4]]), (40, 60)).tolist() == [[0, 0, 60, 40], [1, 2, 3, 4]]


def test_base_anchors_vary_size_fastest():
    expected = [[-8, -2, 8, 2], [-16, -4, 16, 4], [-4, -4, 4, 4], [-8, -8, 8, 8]]
    assert_array_equal(base_anchors([8, 16], [0.25, 1]), floats(expected), strict=True)


def test_grid_anchors_run_by_row_then_column_then_shape():
    anchors = grid_anchors(floats([[-1, -1, 1, 1], [-4, -2, 4, 2]]), (2, 3), 16)
    assert anchors.shape == (12, 4)
    assert anchors[[0, 1, 2, 6, 11]].tolist() == [
        [-1, -1, 1, 1],
        [-4, -2, 4, 2],
        [15, -1, 17, 1],
        [-1, 15, 1, 17],
        [28, 14, 36, 18],
    ]


def test_encoding_by_hand():
    deltas = encode(np.float32([[5, 0, 25, 10]]), np.float32([[0, 0, 10, 20]]))
    np.testing.assert_allclose(deltas, [[1, -0.25, np.log(2), np.log(0.5)]], rtol=1e-6)


def test_the_tensorflow_twin_agrees():
    random = np.random.default_rng(0)
    corners = random.uniform(0, 40, (2, 30, 2))
    a, b = np.concatenate([corners, corners + random.uniform(2, 40, corners.shape)], -1).astype(np.float32)
    deltas = random.normal(0, 3, a.shape).astype(np.float32)
    np.testing.assert_allclose(tf_boxes.encode(a, b), encode(a, b), atol=1e-5)
    np.testing.assert_allclose(tf_boxes.decode(deltas, b), decode(deltas, b), atol=1e-3)
    a[0], a[1] = 0, a[1, [2, 3, 0, 1]]  # no area, and inverted
    np.testing.assert_allclose(tf_boxes.area(a), area(a))
    np.testing.assert_allclose(tf_boxes.iou(a[:, None], b), iou(a, b), atol=1e-6)
    np.testing.assert_array_equal(tf_boxes.clip(a, [30, 50]), clip(a, (30, 50)))
    assert not tf_boxes.encode(a, b, area(a) > 0)[:2].numpy().any()


def test_each_iou_says_when_it_is_called_like_the_other():
    three, five = np.zeros((3, 4), np.float32), np.zeros((5, 4), np.float32)
    with pytest.raises(ValueError, match="pairs every box"):
        iou(three[:, None], five)
    with pytest.raises(ValueError, match="each box with its partner"):
        tf_boxes.iou(three, five)

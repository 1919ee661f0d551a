"""The NMS contract, on cases worked by hand, and the checks at its entry."""

import subprocess
import sys

import numpy as np
import pytest

import proposal
from proposal import _library
from proposal._backends import why_unusable
from proposal._nms import resolve_backend

# The IoU of neighbours is 60 / 140, and that of the first and third is 20 / 180.
ROW = [[0, 0, 10, 10], [4, 0, 14, 10], [8, 0, 18, 10]]


@pytest.fixture(params=["numpy", "cpu"])
def nms(request):
    return lambda *arguments, **options: proposal.nms(*arguments, **options, backend=request.param).tolist()


def test_a_suppressed_box_suppresses_nothing(nms):
    assert nms(ROW, [3, 2, 1], 0.4) == [0, 2]
    assert nms(ROW, [2, 3, 1], 0.4) == [1]
    assert nms(ROW, [1, 2, 3], 0.45) == [2, 1, 0]
    assert nms(ROW, [3, 2, 1], 0.1) == [0]


def test_the_lower_index_wins_a_tie(nms):
    assert nms(ROW, [0, 5, 5], 0.4) == [1]
    assert nms(ROW, [-0.0, 0.0, 0.0], 0.4) == [0, 2]


@pytest.mark.parametrize(
    "scores",
    [
        [1 - 2e-12, 1 - 1e-12, 1 - 1e-12],
        [1e-60, 3e-60, 2e-60],
        [-3e300, -1e300, -2e300],
        np.array([2**60, 2**60 + 2, 2**60 + 1]),
        np.array([2**30, 2**30 + 1, 2**30], np.int32),
    ],
)
def test_scores_that_float32_cannot_tell_apart_keep_their_order(nms, scores):
    assert nms(ROW, scores, 0.4) == [1]


def test_an_iou_equal_to_the_threshold_is_kept(nms):
    half = [[0, 0, 2, 1], [0, 0, 1, 1]]
    assert nms(half, [2, 1], 0.5) == [0, 1]
    assert nms(half, [2, 1], 0.5 - 2**-25) == [0]
    assert nms([[0, 0, 1, 1], [1, 0, 2, 1]], [2, 1], 0) == [0, 1]
    assert nms([[0, 0, 1, 1]] * 2, [2, 1], 1) == [0, 1]


def test_a_box_without_area_overlaps_nothing(nms):
    boxes = [[0, 0, 9, 9], [3, 3, 3, 8], [3, 3, 3, 8], [0, 0, 9, 0], [0, 0, 9, 0]]
    assert nms(boxes, [5, 4, 3, 2, 1], 0) == [0, 1, 2, 3, 4]


def test_groups_share_the_limit_but_not_suppression(nms):
    assert nms(ROW, [3, 2, 1], 0.4, groups=[7, -1, -1]) == [0, 1]
    assert nms(ROW, [1, 2, 3], 0.1, 2, groups=[0, 1, 2]) == [2, 1]


def test_nothing_in_or_nothing_wanted(nms):
    assert nms(np.zeros((0, 4)), [], 0.5) == nms([], [], 0.5, groups=[]) == nms(ROW, [1, 2, 3], 0.5, 0) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": np.zeros((3, 5))}, r"\(N, 4\).*\(3, 5\)"),
        ({"scores": [1, 2]}, r"\(3, 4\) and \(2,\)"),
        ({"scores": ["a", "b", "c"]}, "scores must hold real numbers"),
        ({"scores": [1, np.nan, 3]}, "scores .* row 1 is nan"),
        ({"boxes": [*ROW[:2], [0, 0, 1e39, 1]]}, "boxes must be finite in float32, but row 2"),
        ({"iou_threshold": 1.5}, "iou_threshold"),
        ({"iou_threshold": np.nan}, "iou_threshold"),
        ({"iou_threshold": "0.5"}, "iou_threshold"),
        ({"max_output": -1}, "max_output"),
        ({"max_output": 2.5}, "max_output"),
        ({"groups": [0.5, 1, 2]}, "groups must hold integers"),
        ({"groups": [0, 1]}, "one for each box"),
    ],
)
def test_bad_arguments(nms, change, message):
    with pytest.raises(ValueError, match=message):
        nms(**{"boxes": ROW, "scores": [1, 2, 3], "iou_threshold": 0.5} | change)


def test_auto_is_the_compiled_back_end():
    assert proposal.backends()[:2] == ["numpy", "cpu"], why_unusable("cpu")
    assert [resolve_backend(name) for name in ("auto", "numpy")] == ["cpu", "numpy"]


@pytest.mark.parametrize("name", ["gpu", "cpu:sse", "cuda:-1", "", None])
def test_an_unknown_back_end_lists_the_known_ones(name):
    with pytest.raises(ValueError, match="'auto', 'numpy', 'cpu'"):
        proposal.nms(ROW, [1, 2, 3], 0.5, backend=name)


def test_an_unusable_back_end_says_why():
    with pytest.raises(RuntimeError, match=r"'cuda:999' .* unusable: .*(nvcc|no GPU 999)"):
        proposal.nms(ROW, [1, 2, 3], 0.5, backend="cuda:999")


def test_a_stale_library_is_refused(monkeypatch):
    monkeypatch.setitem(_library.INTERFACES, "cpu", -1)
    with pytest.raises(RuntimeError, match="built from another version"):
        _library.load("cpu", "g++")


def test_import_loads_no_tensorflow():
    script = (
        "import sys, proposal, proposal.legacy; print({'tensorflow', 'keras', 'frcnn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

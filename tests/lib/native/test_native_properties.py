"""Every native back end against the NumPy specification."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from nms_cases import FAMILIES, cases_of, clustered, one_float_from_the_threshold, scored
from numpy.testing import assert_array_equal

import proposal
from proposal._backends import open_backend
from proposal.boxes import iou


def test_same_indices_as_numpy(native, solved_family):
    for case, expected in solved_family:
        assert_array_equal(case.run(proposal.nms, native), expected, strict=True)


def test_the_borderline_pairs_do_fall_on_both_sides():
    for case in cases_of(one_float_from_the_threshold):
        overlap, threshold = iou(case.boxes[:300], case.boxes[300:]).diagonal(), np.float32(case.threshold)
        assert {np.nextafter(threshold, 0), threshold, np.nextafter(threshold, 1)} <= set(overlap)


@pytest.mark.slow
def test_same_indices_with_other_seeds():
    for seed in range(1, 4):
        for case in (case for family in FAMILIES for case in cases_of(family, seed)):
            assert_array_equal(case.run(proposal.nms, "cpu"), case.run(proposal.nms, "numpy"))


def test_other_dtypes_and_layouts(native):
    rng = np.random.default_rng(0)
    boxes, scores = clustered(rng, 300).clip(0).round(), rng.permutation(300).astype(np.float32)
    groups = rng.integers(3, size=300)
    expected = proposal.nms(boxes, scores, 0.5, groups=groups, backend="numpy")
    layouts = [
        lambda a: a.astype(np.uint16),
        lambda a: a.astype(np.int32),
        lambda a: a.astype(np.float64 if a.dtype.kind == "f" else np.uint64),
        lambda a: a.astype(np.float16 if a.dtype.kind == "f" else np.int8),
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),  # read-only
        lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),  # unaligned
        np.asfortranarray,
        np.ndarray.tolist,
    ]
    for layout in layouts:
        kept = proposal.nms(layout(boxes), layout(scores), 0.5, groups=layout(groups), backend=native)
        assert_array_equal(kept, expected)


def test_calls_from_several_threads(native, solved_cases):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda solved: solved[0].run(proposal.nms, native), solved_cases * 3))
    for answer, (_, expected) in zip(answers, solved_cases * 3, strict=True):
        assert_array_equal(answer, expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_row_is_named_even_beyond_the_limit(native, bad):
    rng = np.random.default_rng(0)
    for row in (0, 517, 1030):
        for name in ("boxes", "scores"):
            case = scored(rng, clustered(rng, 1031), 0.5, limit=1)
            getattr(case, name).reshape(1031, -1)[row, -1] = bad
            with pytest.raises(ValueError, match=f"{name} .* row {row} "):
                case.run(proposal.nms, native)


def test_an_inverted_box_is_named(native):
    rng = np.random.default_rng(0)
    for row, order in ((0, [2, 1, 0, 3]), (517, [0, 3, 2, 1]), (1030, [2, 3, 0, 1])):
        case = scored(rng, clustered(rng, 1031), 0.5, limit=1)
        case.boxes[row] = case.boxes[row, order]
        for backend in (native, "numpy"):
            with pytest.raises(ValueError, match=f"x1 <= x2 .* row {row} "):
                case.run(proposal.nms, backend)


def test_many_draws_give_what_a_call_for_each_does(native, solved_family):
    """The draws differ in order and in level, so that the last one's cutoff is often a poor guess."""
    rng = np.random.default_rng(0)
    for case, expected in solved_family:
        noise = rng.gumbel(size=(9, len(case.scores))) + rng.normal(0, 3, (9, 1))
        draws = np.vstack([case.scores, noise, noise.round(), case.scores]).astype(np.float32)
        for count in (2, len(draws)):
            many = case._replace(scores=draws[:count]).run(proposal.nms_many, native)
            assert_array_equal(many[0, : len(expected)], expected)
            for row, scores in zip(many, draws, strict=False):
                one = case._replace(scores=scores).run(proposal.nms, native)
                assert_array_equal(row, np.pad(one, (0, len(row) - len(one)), constant_values=-1))


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_many_draws_by_hand(backend):
    boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]
    assert proposal.nms_many(boxes, [[3, 2, 1], [1, 2, 3]], 0.5, backend=backend).tolist() == [
        [0, 2, -1],
        [2, 1, -1],
    ]
    with pytest.raises(ValueError, match=r"scores .* row 1 "):
        proposal.nms_many(boxes, [[3, 2, 1], [1, np.nan, 3]], 0.5, backend=backend)
    with pytest.raises(ValueError, match="a row for each draw"):
        proposal.nms_many(boxes, [3, 2, 1], 0.5, backend=backend)


def test_top_k_is_the_start_of_a_stable_sort(native):
    rng = np.random.default_rng(0)
    for count in (0, 1, 31, 199, 200, 1025, 30_000):
        for values in (rng.normal(size=count), rng.integers(-2, 2, count), np.zeros(count), np.arange(count)):
            scores = values.astype(np.float32)
            order = np.argsort(-scores, kind="stable")
            for k in (0, 1, 100, 2000, count, count + 1):
                assert_array_equal(open_backend(native).top_k(scores, k), order[:k], strict=True)


def test_top_k_recovers_from_a_misleading_sample():
    scores = np.zeros(40_000, np.float32)
    sampled = (np.arange(1024) * 2654435769 % 2**32) * len(scores) >> 32  # where csrc/ranking.cpp looks
    scores[sampled] = 1
    assert_array_equal(open_backend("cpu").top_k(scores, 2000), np.argsort(-scores, kind="stable")[:2000])


def processor_seconds(*calls):
    """The least that each call takes. They take turns, so that other work falls on all alike."""
    least = [np.inf] * len(calls)
    for _ in range(5):
        for number, call in enumerate(calls):
            start = time.thread_time()
            call()
            least[number] = min(least[number], time.thread_time() - start)
    return least


def test_time_is_linear_in_the_number_of_groups():
    rng = np.random.default_rng(0)
    many = scored(rng, np.tile(clustered(rng, 50), (4000, 1)), 0.9, groups=np.arange(4000).repeat(50))
    few = many._replace(boxes=many.boxes[:10_000], scores=many.scores[:10_000], groups=many.groups[:10_000])
    slow, quick = processor_seconds(
        lambda: many.run(proposal.nms, "cpu"), lambda: few.run(proposal.nms, "cpu")
    )
    assert slow < 3 * 20 * quick  # for 20 times as many; a square would be 400


@pytest.mark.parametrize("rows", [[0], slice(None, None, 7)], ids=["one", "a seventh"])
def test_far_boxes_do_not_slow_the_rest(rows):
    rng = np.random.default_rng(0)
    corner = rng.uniform(0, 5000, (30_000, 2))
    near = scored(rng, np.hstack([corner, corner + rng.uniform(30, 60, corner.shape)]), 0.5)
    near.scores[::-1].sort()
    far = near._replace(boxes=near.boxes.copy())
    far.boxes[rows] = [4e8, 4e8, 5e8, 5e8]
    slow, quick = processor_seconds(
        lambda: far.run(proposal.nms, "cpu"), lambda: near.run(proposal.nms, "cpu")
    )
    assert slow < 3 * quick


def test_120000_boxes_take_little_memory():
    # A bit for each pair would take 1.8 GB, so this would end in a MemoryError.
    script = """
import resource, numpy as np, proposal
corner = np.indices((300, 400)).reshape(2, -1).T
boxes, scores = np.hstack([corner, corner + 1]), np.random.default_rng(0).permutation(120_000)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 50 * 2**20,) * 2)
assert (proposal.nms(boxes, scores, 0.5, backend="cpu") == np.argsort(-scores)).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "before", "after"), [("single", 12000, 2000), ("pyramid", 2000, 1000)])
def test_real_rpn_outputs_give_the_same_proposals(real_data, native, kind, before, after):
    files = sorted((real_data / "rpn_outputs").glob(f"{kind}_*.npz"))[:2]
    assert files
    for file in files:
        with np.load(file) as rpn:
            ours, expected = (
                proposal.propose(**rpn, config=proposal.ProposalConfig(before, after, backend=backend))
                for backend in (native, "numpy")
            )
        assert_array_equal(ours.anchor_index, expected.anchor_index)

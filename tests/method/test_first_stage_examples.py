"""The examples about the first stage and the selection: each against something independent, and learning."""

import importlib
import itertools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from detector_cases import method_gradients, scene_batch, truth_batch
from frcnn import Run
from frcnn.method.create import create_method
from overrides import configured
from proposal import Candidates, Choice, RuleContext
from proposal.boxes import decode, encode, iou
from small_runs import frcnn

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs/examples"


@pytest.fixture(autouse=True)
def _examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def method_of(name):
    return create_method(configured("demo", [f"method.name={name}"]), 4, seed=0)


def test_atss_against_a_plain_loop():
    method, batch = method_of("atss:ATSS"), scene_batch(configured())
    batch = batch._replace(boxes=batch.boxes + np.float32([0.13, 0.29, 0.41, 0.07]))  # so that no cells tie
    rpn = method.detector.first_stage(batch.images, batch.sizes)
    labels = method.label_anchors(rpn, batch)
    anchors, edges = rpn.anchors.numpy(), np.cumsum([0, *rpn.level_sizes])
    centres = (anchors[:, :2] + anchors[:, 2:]) / 2
    for image in range(2):
        best, expected = np.zeros(len(anchors)), np.full(len(anchors), -1)
        for box, label in zip(
            *(x[image][batch.is_object[image]].numpy() for x in (batch.boxes, batch.labels)), strict=True
        ):
            distance = np.hypot(*(centres - (box[:2] + box[2:]) / 2).T)
            near = np.concatenate([a + np.argsort(distance[a:b])[:9] for a, b in itertools.pairwise(edges)])
            overlaps = iou(box[None], anchors[near])[0]
            for anchor, overlap in zip(near, overlaps, strict=True):
                inside = (box[:2] < centres[anchor]).all() and (centres[anchor] < box[2:]).all()
                if inside and overlap >= overlaps.mean() + overlaps.std(ddof=1) and overlap > best[anchor]:
                    best[anchor], expected[anchor] = overlap, label
        np.testing.assert_array_equal(labels.label[image], expected)
        assert (expected >= 0).sum() > 5


def test_the_anchor_free_stage_by_hand():
    method = method_of("anchor_free:AnchorFree")
    rpn = method.detector.first_stage(tf.zeros((1, 64, 64, 3)), tf.constant([[64, 64]]), method.score_anchors)
    assert rpn.level_sizes.numpy().tolist() == [256, 64, 16, 4, 1]
    # Untrained, a box reaches two strides from its cell's centre.
    np.testing.assert_allclose(rpn.boxes()[0].numpy()[[1, 256 + 8]], [[-2, -6, 14, 10], [-12, -4, 20, 28]])
    labels = (
        method.label_anchors(rpn, truth_batch([[4, 4, 12, 12], [12, 12, 60, 60]], [3, 1])).label[0].numpy()
    )
    points = rpn.extras["points"].numpy()
    assert points[labels == 3].tolist() == [[6, 6], [10, 6], [6, 10], [10, 10]]
    on_stride_8 = [[x, y] for y in (28, 36, 44) for x in (28, 36, 44)]
    # From (40, 40) no side is over two strides away, so that cell leaves the object to the finer level.
    on_stride_16 = [[x, y] for y in (24, 40, 56) for x in (24, 40, 56) if (x, y) != (40, 40)]
    assert points[labels == 1].tolist() == on_stride_8 + on_stride_16


def test_cascade_rpn_proposes_both_moves_and_trains_the_first_by_its_own_loss():
    method, batch = method_of("cascade_rpn:CascadeRPN"), scene_batch(configured())
    method.move.kernel.assign(np.random.default_rng(0).normal(0, 0.1, method.move.kernel.shape))
    _, _, recording = method_gradients(method, batch)
    rpn, (boxes, _, index, valid) = recording.forward.rpn, recording.forward.proposals
    anchors, total = rpn.features.anchors.numpy(), 0
    for image in range(2):
        first, rows = rpn.extras["first"][image].numpy(), index[image][valid[image]].numpy()
        twice = decode(rpn.deltas[image].numpy(), decode(first, anchors))
        np.testing.assert_allclose(boxes[image][valid[image]], twice[rows].clip(0, 128), atol=1e-3)
        truth = batch.boxes[image][batch.is_object[image]].numpy()
        table = iou(anchors, truth)
        near = (table.max(axis=1) >= 0.4) | (table == table.max(axis=0)).any(axis=1)
        total += (
            np.abs(first[near] - encode(truth[table.argmax(axis=1)[near]], anchors[near])).sum(axis=1).mean()
        )
    assert float(recording.losses["first_box"]) == pytest.approx(total, rel=1e-3)
    assert not np.allclose(*rpn.anchors)


def test_reinforce_against_every_order():
    example = importlib.import_module("reinforce")
    boxes = np.float32([[0, 0, 10, 10], [2, 0, 12, 10], [20, 20, 30, 30], [25, 20, 35, 30]])
    truth, logits = np.float32([[1, 0, 10, 10], [20, 20, 30, 28]]), np.array([0.3, 1.0, -0.5, 0.2])

    def expected_loss(logits):
        p, total = softmax(logits), 0
        for a, b in itertools.permutations(range(4), 2):
            total -= p[a] * p[b] / (1 - p[a]) * iou(truth, boxes[[a, b]]).max(axis=1).mean()
        return total

    candidates = Candidates(boxes, logits, None, None, anchor_index=np.array([4, 3, 1, 0]))
    choice = Choice(None, notes=example.draw_orders(logits, 20_000, np.random.default_rng(0)))
    context = RuleContext(np.zeros(5), *[None] * 5, truth=truth, candidates=candidates, choice=choice)
    found = example.reinforce(context, None, None, first=2)[0]
    slopes = [(expected_loss(logits + 1e-4 * e) - expected_loss(logits - 1e-4 * e)) / 2e-4 for e in np.eye(4)]
    np.testing.assert_allclose(found[[4, 3, 1, 0]], slopes, atol=0.004)
    assert found[2] == 0 and np.abs(slopes).max() > 0.04


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["method.name=atss:ATSS"],
        ["method.name=anchor_free:AnchorFree"],
        ["method.name=cascade_rpn:CascadeRPN"],
        ["method.name=reinforce:GumbelTopK", "gradient.rule=reinforce:reinforce"],
    ],
    ids=lambda settings: settings[0].partition(":")[2],
)
def test_it_learns_the_demo(settings, tmp_path):
    """Plain Faster R-CNN reaches an AP50 of 0.43 in these steps, and an untrained one under 0.01."""
    run = tmp_path / "run"
    ended = frcnn("train", "--steps", 500, "--out", run, *(f"--set={setting}" for setting in settings))
    assert ended.status == 0, ended.err
    metrics = Run(run).metrics()
    assert metrics["AP50"] > 0.25 and metrics["proposal_recall"]["100"] > 0.9
    if "anchor_free" in settings[0]:
        looked = frcnn("proposals", run, "--out", tmp_path / "looks", "--set=data.val_limit=4", "--json")
        assert json.loads(looked.out)["run"]["recall"] > 0.7
        assert frcnn("export", run, "--format", "saved_model", "--out", tmp_path / "model").status == 0


IN_TORCH = """
import sys, torch, proposal
from torch_layer import Propose
torch.manual_seed(0)
corner = 80 * torch.rand(60, 2)
anchors = torch.cat([corner, corner + 10 + 30 * torch.rand(60, 2)], 1)
logits, deltas = torch.randn(60, requires_grad=True), (0.3 * torch.randn(60, 4)).requires_grad_()
config = proposal.ProposalConfig(40, 20)
ours = Propose.apply(logits, deltas, anchors, (90, 100), config)
found = proposal.propose(logits.detach(), deltas.detach(), anchors, (90, 100), config)
rows = torch.from_numpy(found.anchor_index)
from torchvision.models.detection._utils import BoxCoder
from torchvision.ops import clip_boxes_to_image
decoded = BoxCoder((1, 1, 1, 1)).decode_single(deltas, anchors)
theirs = clip_boxes_to_image(decoded, (90, 100))[rows], logits[rows]
upstream = [torch.randn_like(x) for x in ours]
torch.testing.assert_close(ours, theirs)
torch.testing.assert_close(*(torch.autograd.grad(y, [logits, deltas], upstream) for y in (ours, theirs)))
assert (decoded[rows] - ours[0]).abs().max() > 1, "no box was clipped"
assert "tensorflow" not in sys.modules
"""


@pytest.mark.slow
def test_the_layer_in_pytorch_has_the_gradient_of_torchvisions_own_ops(peer_python):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "lib"), str(EXAMPLES)])}
    subprocess.run([peer_python, "-c", IN_TORCH], env=environment, check=True)
    said = subprocess.check_output([peer_python, EXAMPLES / "torch_layer.py"], env=environment, text=True)
    assert "[14.0, 8.0, 40.0, 36.0]" in said

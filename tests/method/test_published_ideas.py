"""The examples of published detectors: each against something independent, and learning the demo."""

import importlib
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

import frcnn
from detector_cases import method_gradients, scene_batch, truth_batch
from frcnn.method import Prediction
from frcnn.method.create import create_method
from frcnn.method.forward import forward
from frcnn.method.objective import Objective
from frcnn.runs.checkpoints import Checkpoints
from frcnn.settings.config import load_config
from proposal.boxes import iou

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def on_trained_weights(run, name, **options):
    settings = {"method.name": name} | {f"method.options.{key}": value for key, value in options.items()}
    method = create_method(load_config("demo", settings), 4, seed=0)
    method.detector.assign(Checkpoints(run).weights())
    return method, scene_batch(method.settings)


@pytest.mark.parametrize("name", ["sparse_rcnn", "iou_net", "dynamic_rcnn", "distillation", "mosaic"])
def test_it_uses_only_public_names(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    for module, names in re.findall(r"^from ((?:frcnn|proposal)\S*) import (.*)", text, re.M):
        assert set(names.split(", ")) <= set(importlib.import_module(module).__all__)
    assert set(re.findall(r"\._\w+", text)) <= {"._replace", ".__init__"}
    for function in re.split(r"\n *def ", text):  # nothing is put on self outside these two
        assert function.startswith(("__init__", "build")) or not re.search(r"self\.\w+(, \S+)* = ", function)


def test_sparse_rcnns_loss_is_that_of_the_best_of_all_assignments():
    random, giou = np.random.default_rng(0), importlib.import_module("giou").giou
    corners = random.uniform(0, 50, (7, 2))
    boxes, truth = np.split(np.float32(np.hstack([corners, corners + random.uniform(20, 50, (7, 2))])), [4])
    logits, labels = np.float32(random.normal(size=(4, 3))), [1, 0, 1]
    batch = truth_batch([*truth, [0, 0, 0, 0]], [*labels, 0])._replace(sizes=tf.constant([[100, 200]]))
    prediction = Prediction(boxes[None], None, tf.constant(logits[None]), tf.zeros((1, 4, 2, 4)))

    def box_loss(rows):
        return 5 * np.abs((boxes[rows] - truth) / [200, 100, 200, 100]).sum() + 2 * np.sum(
            1 - giou(boxes[rows], truth)
        )

    assignments = map(list, itertools.permutations(range(4), 3))
    best = min(assignments, key=lambda rows: box_loss(rows) - 2 * softmax(logits, 1)[rows, labels].sum())
    (left_over,), logs = set(range(4)) - set(best), log_softmax(logits, 1)
    expected = (box_loss(best) - 2 * logs[best, labels].sum() - 0.5 * logs[left_over, 2]) / 3
    assert float(importlib.import_module("sparse_rcnn").set_loss(prediction, batch)) == pytest.approx(
        expected, rel=1e-5
    )


def test_sparse_rcnns_last_loss_reaches_the_learnt_features_and_boxes_but_no_earlier_deltas():
    method = create_method(load_config(EXAMPLES / "sparse_rcnn.yaml"), 4, seed=0)
    batch = scene_batch(method.settings)
    of_last, _, recording = method_gradients(method, batch, ["third"])
    assert of_last["method.features.0"].any() and of_last["method.boxes.0"].any()
    names = {id(weight): name for name, weight in method.detector.named_weights().items()}
    reached = [of_last[names[id(head.deltas.kernel)]] is not None for head in method.heads.values()]
    assert reached == [False, False, True]
    assert recording.forward.proposals.anchor_index.numpy().tolist() == [list(range(16))] * 2


def test_iou_nets_refinement_moves_along_the_slope_of_finite_differences(trained_run):
    method, batch = on_trained_weights(trained_run, "iou_net:IoUNet", refinements=1, step=0.005)
    pyramid = forward(method, batch.only(0), tf.constant(0))[0].stages["head"].prediction.pyramid
    # No sampling point lies near a cell's centre, where the slope jumps.
    box, sides = np.float32([[[20.3, 31.1, 60.9, 55.5]]]), np.float32([40.6, 24.4] * 2)

    def quality(boxes):
        return float(method.quality(pyramid.pool(tf.constant(boxes, tf.float32)))[0, 0])

    slope = np.array([quality(box + step) - quality(box - step) for step in 0.02 * np.eye(4)]) * sides
    moved, after = method.refined(tf.constant(box), pyramid)
    np.testing.assert_allclose((moved - box)[0, 0] / sides / 0.005, slope / np.linalg.norm(slope), atol=0.03)
    assert float(after[0, 0]) > quality(box)


def test_dynamic_rcnns_threshold_follows_the_kth_best_proposal_and_labels_the_next_step(trained_run):
    method, batch = on_trained_weights(trained_run, "dynamic_rcnn:DynamicRCNN", iou_rank=3, momentum=0.0)
    proposals = method_gradients(method, batch)[2].forward.proposals
    third_best = [
        np.sort(iou(proposals.boxes[i][proposals.valid[i]], batch.boxes[i][batch.is_object[i]]).max(axis=1))[
            -3
        ]
        for i in range(2)
    ]
    threshold = method.threshold.numpy()
    assert (
        threshold == pytest.approx(np.mean(third_best), rel=1e-5)
        and threshold > 0.55 > method.beta.numpy() / 2
    )
    sample = method_gradients(method, batch)[2].forward.stages["head"].sample
    np.testing.assert_array_equal(sample.positive, sample.valid & (sample.iou >= threshold))


def test_distillation_is_the_divergence_from_what_the_teacher_describes(trained_run):
    config = load_config(
        "demo", {"method.name": "distillation:Distilled", "method.options.teacher": str(trained_run)}
    )
    student = create_method(config, 4, seed=0)
    batch = scene_batch(config, 1)
    recording = method_gradients(student, batch)[2]
    _, sample, prediction = recording.forward.stages["head"]
    valid = sample.valid[0].numpy()
    scores = (
        frcnn.load(trained_run).describe(batch.images[0].numpy(), sample.boxes[0].numpy()[valid]).class_scores
    )
    taught, learnt = softmax(np.log(scores) / 2, 1), softmax(prediction.logits[0].numpy()[valid] / 2, 1)
    expected = 4 * np.sum(taught * np.log(taught / learnt), axis=1).mean()
    assert float(recording.losses["distillation"]) == pytest.approx(expected, rel=1e-3) and expected > 0.1
    assert len(Objective(student).gradients(batch, tf.constant(0))[0]) == len(
        student.detector.named_weights()
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*hands on more")
@pytest.mark.parametrize("idea", ["sparse_rcnn", "iou_net", "dynamic_rcnn", "distillation", "mosaic"])
def test_it_learns_the_demo(idea, trained_run, tmp_path):
    settings = {
        "sparse_rcnn": {},
        "iou_net": {"method.name": "iou_net:IoUNet"},
        "dynamic_rcnn": {"method.name": "dynamic_rcnn:DynamicRCNN"},
        "distillation": {"method.name": "distillation:Distilled", "method.options.teacher": trained_run},
        "mosaic": {"train.augment": ["mosaic:mosaic"]},
    }[idea]
    recipe = EXAMPLES / "sparse_rcnn.yaml" if idea == "sparse_rcnn" else "demo"
    # Twenty steps give an AP50 of under 0.02.
    assert frcnn.train(recipe, out=tmp_path, settings=settings | {"train.steps": 500})["AP50"] > 0.15

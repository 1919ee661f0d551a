"""The five examples of docs/ideas.md, each against something independent, and as a study's arms."""

import csv
import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import frcnn
from detector_cases import method_gradients, plain_losses, scene_batch
from frcnn.method import Prediction
from frcnn.method.create import create_method
from frcnn.runs.checkpoints import Checkpoints
from frcnn.runs.log import read_log
from overrides import configured
from proposal import Candidates, ProposalConfig, Proposals
from proposal.boxes import clip, decode, iou
from proposal.layer import RuleContext
from small_runs import LOOK_ALIKES

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
BOTH = "{rule: exact, paths: [sampling, targets], losses: null}"


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.fixture
def trained(trained_run):
    """A method on the trained weights. A second head starts as a copy of the first."""

    def method(*overrides):
        made = create_method(configured("demo", overrides), 4, seed=0)
        made.detector.assign(Checkpoints(trained_run).weights())
        for own, first in zip(
            getattr(made, "second", made.detector.head).weights, made.detector.head.weights, strict=True
        ):
            own.assign(first)
        return made, scene_batch(made.settings)

    return method


@pytest.mark.parametrize("name", ["giou", "soft_nms", "cascade", "towards_truth", "stop_early"])
def test_an_example_is_short_and_uses_only_public_names(name):
    lines = (EXAMPLES / f"{name}.py").read_text().splitlines()
    assert len(lines) <= 60
    for words in (line.replace(",", "").split() for line in lines if line.startswith("from ")):
        assert set(words[3:]) <= set(importlib.import_module(words[1]).__all__)


def test_giou_by_hand():
    boxes = tf.constant([[0.0, 0, 2, 2], [1, 1, 3, 3], [4, 0, 6, 2]])
    found = importlib.import_module("giou").giou(boxes, boxes[:1])
    np.testing.assert_allclose(found, [1, 1 / 7 - 2 / 9, 0 - 4 / 12], rtol=1e-6)


def test_the_giou_loss_equals_a_loop_over_the_positives(trained):
    method, batch = trained("method={name: 'giou:GIoU', options: {weight: 3}}")
    found, _, recording = method_gradients(method, batch)
    _, sample, prediction = recording.forward.stages["head"]
    expected = 0
    for image, row in np.argwhere(sample.positive):
        deltas = prediction.deltas[image, row, sample.label[image, row]].numpy() / [10, 10, 5, 5]
        box = decode(deltas[None], sample.boxes[image, row].numpy()[None])[0]
        both = np.stack([box, batch.boxes[image, sample.match[image, row]]])
        overlap, sizes = iou(both[:1], both[1:])[0, 0], np.prod(both[:, 2:] - both[:, :2], axis=1)
        hull = np.prod(both[:, 2:].max(axis=0) - both[:, :2].min(axis=0))
        expected += 3 * (2 - overlap - sizes.sum() / (1 + overlap) / hull) / sample.valid[image].numpy().sum()
    assert expected > 0 and float(recording.losses["head_box"]) == pytest.approx(expected, rel=1e-4)
    assert all(np.isfinite(gradient).all() for gradient in found.values())


@pytest.mark.parametrize("sigma", [0.1, 0.5])
def test_soft_nms_equals_tensorflows(sigma):
    random = np.random.default_rng(0)
    corner = random.uniform(0, 60, (200, 2))
    boxes = np.float32(np.hstack([corner, corner + random.uniform(10, 50, (200, 2))]))
    logits = np.float32(random.normal(size=200))
    method = importlib.import_module("soft_nms").SoftNMS(sigma)
    rows = method.choose_proposals(
        Candidates(boxes, logits, np.zeros(200), (99, 99)), ProposalConfig(post_nms_top_n=40), True
    )
    # TensorFlow divides by twice its sigma.
    expected, _ = tf.image.non_max_suppression_with_scores(boxes, tf.sigmoid(logits), 40, 1.0, 0.0, sigma / 2)
    assert rows == expected.numpy().tolist() != np.argsort(-logits)[:40].tolist()


def test_the_second_stage_is_given_the_first_ones_boxes_and_a_higher_bar(trained):
    method, batch = trained("method={name: 'cascade:Cascade', options: {iou: 0.8}}")
    recording = method_gradients(method, batch)[2]
    first, second = recording.forward.stages.values()
    assert list(recording.losses)[-2:] == ["second_class", "second_box"]
    for image in range(2):
        from_proposal = (first.sample.valid & (first.sample.index < 100))[image].numpy()
        likeliest = first.prediction.logits[image, :, :-1].numpy().argmax(axis=1)
        deltas = first.prediction.deltas[image].numpy()[np.arange(32), likeliest] / [10, 10, 5, 5]
        boxes = clip(decode(deltas, first.sample.boxes[image].numpy()), batch.sizes[image].numpy())
        np.testing.assert_array_equal(second.proposals.valid[image], from_proposal)
        np.testing.assert_allclose(
            second.proposals.boxes[image][from_proposal], boxes[from_proposal], atol=1e-3
        )
        best = iou(second.sample.boxes[image].numpy(), batch.boxes[image].numpy()).max(axis=1)
        valid = second.sample.valid[image].numpy()
        np.testing.assert_array_equal(second.sample.positive[image], valid & (best >= 0.8))
        assert (valid & (best > 0.5) & (best < 0.8)).any()


@pytest.mark.parametrize(
    ("first", "second", "reached"),
    [("{}", "{}", []), (BOTH, "{}", []), ("{}", BOTH, ["head"]), (BOTH, BOTH, ["head", "rpn"])],
)
def test_each_cut_has_its_own_switch_and_open_cuts_give_plain_autodiff(trained, first, second, reached):
    changes = ["method.name=cascade:Cascade", "proposals.implementation=graph"]
    method, batch = trained(*changes, f"gradient={first}", f"cuts.second={second}")
    found = method_gradients(method, batch, ["second_box"])[0]
    names = [f"{part}.deltas.kernel" for part in reached]
    assert [name for name in ("head.deltas.kernel", "rpn.deltas.kernel") if np.any(found[name])] == names
    with tf.GradientTape() as tape:
        loss = plain_losses(method, batch)["second_box"]
    weights = method.detector.trained_weights()
    for name, expected in tape.gradient(
        loss, {n: weights[n].value for n in [*names, "neck.smooth0.kernel"]}
    ).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-3 * np.abs(expected).max())


def test_the_cascade_detects_with_the_mean_score_and_the_second_box(trained):
    method, _ = trained("method.name=cascade:Cascade", "test={vote_iou: null, min_score: 0.3}")
    predictions = {
        stage: Prediction(
            tf.constant([[box]], tf.float32),
            tf.constant([[True]]),
            tf.math.log([[scores]]),
            tf.zeros((1, 1, 2, 4)),
        )
        for stage, box, scores in [
            ("head", [0, 0, 9, 9], [0.2, 0.7, 0.1]),
            ("second", [1, 1, 8, 8], [0.3, 0.2, 0.5]),
        ]
    }
    boxes, scores, labels = method.detections(predictions, None, tf.constant([20, 20]))
    assert (boxes.numpy().tolist(), labels.numpy().tolist()) == ([[1, 1, 8, 8]], [1])
    np.testing.assert_allclose(scores, [0.45], rtol=1e-6)


def test_the_rule_by_hand():
    anchors, zeros = np.float32([[10, 10, 20, 20]] * 2), np.zeros(2, np.float32)
    context = RuleContext(
        zeros, 0 * anchors, anchors, (99, 99), (2,), Proposals(anchors, zeros, np.arange(2))
    )
    context = context._replace(
        truth=np.float32([[12, 10, 25, 20]]), match=np.array([0, 0]), label=np.array([3, -1]), step=49
    )
    # Descent would move x1 left, away from the truth, and x2 right, towards it. Only x2 counts, at a quarter.
    d_boxes = np.float32([[1, 0, -8, 0]] * 2)
    _, d_deltas = importlib.import_module("towards_truth").towards_truth(context, d_boxes, zeros)
    np.testing.assert_allclose(d_deltas, [[-2 * 10, 0, -2 * 5, 0], [0, 0, 0, 0]])


def test_the_callback_by_hand():
    callback, means, stops = (
        importlib.import_module("stop_early").StopEarly(patience=2, smoothing=0.5),
        [],
        [],
    )
    for step, loss in enumerate([8, 4, 2, 6, 9], 1):
        state = SimpleNamespace(step=step, log={"loss": loss}, stop=lambda step=step: stops.append(step))
        callback.on_step(state)
        means.append(state.log["mean_loss"])
    assert (means, stops) == ([8, 6, 4, 5, 7], [5])


@pytest.mark.slow
def test_each_example_runs_as_an_arm(scenes, tmp_path):
    study = tmp_path / "ideas.yaml"
    study.write_text((EXAMPLES / "ideas.yaml").read_text().replace("[0, 1, 2]", "[0]"))
    frcnn.ablate(
        study,
        out=tmp_path / "out",
        data=scenes,
        settings=LOOK_ALIKES | {"train.steps": 40, "train.batch_size": 2},
        jobs=2,
    )
    arms = [
        row["arm"]
        for row in csv.DictReader((tmp_path / "out/results.csv").read_text("utf-8-sig").splitlines())
    ]
    last = {arm: read_log(next((tmp_path / "out").rglob(f"{arm}/*/log.jsonl")).parent)[-1] for arm in arms}
    assert (
        len({line["loss"] for line in last.values()}) == 5
        and last["stop_early"]["loss"] == last["plain"]["loss"]
    )
    assert (
        last["cascade"]["second_box"] > 0 < last["towards_truth"]["carried_norm"]
        and last["stop_early"]["mean_loss"]
    )

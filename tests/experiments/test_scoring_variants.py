"""The variants about scores and units, each against a plain loop or a case worked by hand."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

from detector_cases import method_gradients, scene_batch
from frcnn.experiments.variants import pull
from frcnn.method import Prediction
from frcnn.method.create import create_method
from frcnn.runs.checkpoints import Checkpoints
from overrides import configured
from proposal import ProposalConfig
from proposal.boxes import iou
from proposal.layer import PaddedProposals, ProposalLayer, Supervision

ARMS = {
    "TrueUnits": ["gradient={rule: exact, paths: [sampling, targets], losses: [head_box]}"],
    "Joint": ["gradient={rule: exact, paths: [targets], losses: [head_class]}"],
    "Worth": ["gradient={rule: exact, paths: [targets], losses: [ranking]}"],
    "Overlap": [],
}


@pytest.fixture(scope="module")
def passes(trained_run):
    """For each variant: its method and its recorded pass."""
    found = {}
    for name, changes in ARMS.items():
        config = configured("demo", [f"method.name=frcnn.experiments.variants:{name}", *changes])
        method = create_method(config, 4, seed=0)
        method.detector.assign(Checkpoints(trained_run).weights())
        found[name] = method, method_gradients(method, scene_batch(config))[2]
    return found


def regions(forward):
    """Of each sampled region: its image's sample size, its anchor or None, and its own rows in NumPy."""
    _, sample, prediction = forward.stages["head"]
    anchors, refined = forward.proposals.anchor_index.numpy(), prediction.boxes(sample.label).numpy()
    assert sample.positive.numpy().sum() > 10
    for image, row in np.argwhere(sample.valid):
        own = sample._make(field.numpy()[image, row] for field in sample)
        anchor = (image, anchors[image, own.index]) if own.index < anchors.shape[1] else None
        logits = prediction.logits.numpy()[image, row]
        yield sample.valid.numpy()[image].sum(), anchor, own, logits, refined[image, row]


def at_the_logits(recording, loss):
    """What the loss sends to each anchor's logit, across the cut or around it."""
    direct = recording.tape.gradient(recording.losses[loss], recording.forward.rpn.logits, None, "zero")
    return direct.numpy() + sum(cut.at_sources[..., 0] for cut in recording.gradients([loss], [])[1].values())


def test_pull_keeps_a_foreground_push_reverses_a_near_miss_and_drops_the_rest():
    anchors = tf.constant([[x, 10, x + 10, 20] for x in (10.0, 30, 50, 70)])
    label, overlap = tf.constant([[2, -1, -1, -2]], tf.int64), tf.constant([[0.6, 0.4, 0.2, 0.4]])
    truth = Supervision(anchors[None, :1], label[:, :1], 0 * label, overlap, label, tf.constant(0))
    logits, deltas = tf.constant([[4.0, 3, 2, 1]]), tf.Variable(tf.zeros((1, 4, 4)))
    layer = ProposalLayer(ProposalConfig(post_nms_top_n=4), pull)
    with tf.GradientTape() as tape:
        boxes = layer(logits, deltas, anchors, [[100, 100]], [4], supervision=lambda _: truth).boxes
        left_sides = tf.reduce_sum(boxes[..., 0])
    # A side moves by the anchor's width for each unit of dx.
    np.testing.assert_allclose(tape.gradient(left_sides, deltas)[0, :, 0], [10, -10, 0, 0])


def test_the_box_loss_in_the_true_boxs_units(passes):
    method, recording = passes["TrueUnits"]
    beta, expected = method.settings.train.box_loss_beta, 0
    for size, _, own, _, refined in regions(recording.forward):
        if own.positive:
            sides = own.truth[2:] - own.truth[:2]
            shift = (refined[:2] + refined[2:] - own.truth[:2] - own.truth[2:]) / 2 / sides
            for error in np.abs([*(10 * shift), *(5 * np.log((refined[2:] - refined[:2]) / sides))]):
                expected += (error**2 / (2 * beta) if error < beta else error - beta / 2) / size
    assert float(recording.losses["head_box"]) == pytest.approx(expected, rel=1e-4)


def test_the_joint_class_loss_pushes_objectness_by_the_error_of_its_probability(passes):
    recording = passes["Joint"][1]
    objectness = recording.forward.rpn.logits.numpy()
    expected = np.zeros_like(objectness)
    for size, anchor, own, logits, _ in regions(recording.forward):
        if anchor:
            odds = np.exp(objectness[anchor]) * np.exp(logits[:-1]).sum() / np.exp(logits[-1])
            expected[anchor] = (odds / (1 + odds) - own.positive) / size
    expected *= passes["Joint"][0].settings.train.loss_weight("head_class")
    np.testing.assert_allclose(at_the_logits(recording, "head_class"), expected, atol=1e-6)


def test_a_joint_detections_odds_are_a_product(passes):
    boxes, valid = tf.constant([[[10.0, 10, 50, 50]]]), tf.constant([[True]])
    even = Prediction(boxes, valid, tf.constant([[[0.0, -50, -50, -50, 0]]]), tf.zeros((1, 1, 4, 4)))
    three_to_one = PaddedProposals(boxes, tf.math.log([[3.0]]), tf.zeros((1, 1), tf.int32), valid)
    found = passes["Joint"][0].detections({"head": even}, three_to_one, tf.constant([128, 128]))
    np.testing.assert_allclose(found.scores, [0.75], rtol=1e-6)


@pytest.mark.parametrize("name", ["Worth", "Overlap"])
def test_a_ranking_loss_pulls_each_sampled_objectness_to_its_target(passes, name):
    recording = passes[name][1]
    objectness = recording.forward.rpn.logits.numpy()
    expected = np.zeros_like(objectness)
    for size, anchor, own, logits, refined in regions(recording.forward):
        if anchor:
            worth = softmax(logits)[own.label] * iou(refined[None], own.truth[None]).item()
            wanted = worth if name == "Worth" else iou(own.boxes[None], own.truth[None]).item()
            expected[anchor] = (expit(objectness[anchor]) - wanted * own.positive) / size
    np.testing.assert_allclose(at_the_logits(recording, "ranking"), expected, atol=1e-6)
    assert (
        recording.tape.gradient(
            recording.losses["ranking"], recording.forward.stages["head"].prediction.logits
        )
        is None
    )

"""The studies' variants of the gradient, each against a plain loop or finite differences."""

import numpy as np
import pytest
from scipy.special import softmax

from detector_cases import method_gradients, scene_batch
from frcnn.method import Prediction
from frcnn.method.create import create_method
from frcnn.runs.checkpoints import Checkpoints
from overrides import configured
from proposal.boxes import decode, encode, iou

ARMS = {
    "Dense": [],
    "LookTwice": ["gradient={rule: exact, paths: [targets], losses: [refined], regions: foreground}"],
    "Charge": ["gradient={rule: exact, paths: [targets], losses: [charge]}"],
}


@pytest.fixture(scope="module")
def passes(trained_run):
    """For each variant, and None for plain Faster R-CNN: its method, its gradients and its recorded pass."""
    found = {}
    for name, changes in [(None, []), *ARMS.items()]:
        named = [f"method.name=frcnn.experiments.variants:{name}"] if name else []
        method = create_method(configured("demo", [*named, *changes]), 4, seed=0)
        method.detector.assign(Checkpoints(trained_run).weights())
        found[name] = method, *method_gradients(method, scene_batch(method.settings))[::2]
    return found


@pytest.mark.parametrize("name", ARMS)
def test_a_variant_trains_the_rpn_and_leaves_the_head_alone(passes, name):
    plain, changed = passes[None][1], passes[name][1]
    for weight in plain:
        if weight.startswith("head."):
            np.testing.assert_array_equal(changed[weight], plain[weight])
    assert not np.allclose(changed["rpn.deltas.kernel"], plain["rpn.deltas.kernel"])
    assert np.allclose(changed["rpn.logits.kernel"], plain["rpn.logits.kernel"]) == (name != "Charge")


def foreground(forward):
    """The image, row, size of the sample and proposal of each sampled foreground region but true boxes."""
    sample, count = forward.stages["head"].sample, forward.proposals.valid.shape[1]
    rows = np.argwhere(sample.positive & (sample.index < count))
    assert len(rows) > 10
    return [(i, r, int(sample.valid[i].numpy().sum()), int(sample.index[i, r])) for i, r in rows]


def test_dense_is_the_box_loss_of_the_foreground_proposals_anchors(passes):
    method, _, recording = passes["Dense"]
    forward, beta, expected = recording.forward, method.settings.train.box_loss_beta, 0
    for image, row, size, proposal in foreground(forward):
        anchor = int(forward.proposals.anchor_index[image, proposal])
        truth = forward.stages["head"].sample.truth[image, row].numpy()
        wanted = encode(truth[None], forward.rpn.anchors[anchor].numpy()[None])[0]
        for error in np.abs(forward.rpn.deltas[image, anchor].numpy() - wanted):
            expected += (error**2 / (2 * beta) if error < beta else error - beta / 2) / size
    assert float(recording.losses["dense"]) == pytest.approx(expected, rel=1e-4)


def test_looking_twice_moves_a_proposal_so_that_its_refined_box_nears_the_truth(passes):
    recording = passes["LookTwice"][2]
    _, sample, prediction = recording.forward.stages["head"]
    found = recording.tape.gradient(recording.losses["refined"], recording.forward.proposals.boxes).numpy()
    deltas = prediction.deltas_for(sample.label).numpy() / [10, 10, 5, 5]
    checked = 0
    for image, row, size, proposal in foreground(recording.forward):
        box, truth = (x[image, row].numpy().astype(np.float64) for x in (sample.boxes, sample.truth))
        nudged = box + 0.01 * np.stack([np.eye(4), -np.eye(4)]).reshape(8, 4)
        errors = (decode(np.tile(deltas[image, row], (8, 1)), nudged) - truth) / np.tile(
            truth[2:] - truth[:2], 2
        )
        if (np.sign(errors) == np.sign(errors[0])).all():  # away from the kinks
            above, below = np.abs(errors).sum(axis=1).reshape(2, 4) / size
            np.testing.assert_allclose(found[image, proposal], (above - below) / 0.02, rtol=0.02)
            checked += 1
    assert checked > 10


def test_the_charge_by_a_plain_loop(passes):
    method, _, recording = passes["Charge"]
    batch, (boxes, logits, _, valid) = recording.forward.batch, recording.forward.proposals
    said = Prediction(
        boxes, valid, *method.detector.head(method.detector.pool(recording.forward.rpn.features, boxes))
    )
    expected = 0
    for image, row in np.argwhere(batch.is_object):
        truth, label = batch.boxes[image, row].numpy()[None], int(batch.labels[image, row])
        own = valid[image].numpy() & (iou(boxes[image].numpy(), truth)[:, 0] > 0.3)
        if own.any():
            fits = iou(said.boxes()[image].numpy()[own], truth)[:, 0]
            worth = softmax(said.logits[image].numpy()[own], axis=1)[:, label] * fits
            expected -= (
                np.log(softmax(logits[image].numpy()[own]) @ worth) / batch.is_object[image].numpy().sum()
            )
    assert expected > 0 and float(recording.losses["charge"]) == pytest.approx(expected, rel=1e-3)

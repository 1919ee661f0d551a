"""With the same weights and real images, every stage agrees with torchvision, and the backbone with timm."""

import itertools
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tensorflow as tf

import frcnn as package
import proposal.layer
from dataset_files import load_scored
from detector_cases import gradients, truth_batch
from frcnn import Run
from frcnn.data.images import pixels
from frcnn.inference.graph import scale_and_pad
from frcnn.inference.load import load_method
from frcnn.method import forward, hooks, sample
from frcnn.model.detector import Detector
from frcnn.model.from_torchvision import convert, read_state
from frcnn.model.rpn import RPN
from frcnn.runs.checkpoints import Checkpoints
from frcnn.runs.initialize import initialize
from frcnn.settings.config import with_settings
from frcnn.settings.data import DataSettings
from small_runs import frcnn, set_flags

pytestmark = pytest.mark.slow
SETTINGS = {
    "test": "{short_side: 288, max_side: 416, post_nms_top_n: 200}",
    "train.regions_per_image": 64,
    "model.frozen_stages": 0,
}


@pytest.fixture(scope="module", params=["resnet18", "resnet50"])
def peer(request, real_data, peer_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    examples = load_scored(DataSettings(str(real_data / "coco")), "val", None).examples
    busy = [example for example in examples if len(example.boxes) > 5 and not example.crowd.any()]
    wide, tall = (next(e for e in busy if (e.size[0] > e.size[1]) == upright) for upright in (False, True))
    inputs = {
        "noise": np.random.default_rng(0).normal(size=(1, 96, 128, 3)).astype(np.float32),
        "image0": pixels(wide),
        "image1": pixels(tall),
        "training_image": cv2.resize(pixels(wide), (400, 288)),  # a size that torchvision leaves alone
        "truth": (wide.boxes * np.tile(np.divide((400, 288), wide.size[::-1]), 2)).astype(np.float32),
        "labels": wide.labels % 5,
    }
    np.savez(folder / "inputs.npz", **inputs)
    subprocess.run(
        [
            peer_python,
            Path(__file__).parents[1] / "helpers/peer/torchvision_oracle.py",
            folder,
            request.param,
        ],
        check=True,
    )
    ended = frcnn(
        "import-weights", folder / "weights.safetensors", "--out", folder / "run", *set_flags(SETTINGS)
    )
    assert ended.status == 0, ended.err
    run = Run(folder / "run")
    outputs = dict(np.load(folder / "outputs.npz"))
    return SimpleNamespace(
        folder=folder, inputs=inputs, outputs=outputs, run=run, detector=load_method(run).detector
    )


def assert_close(ours, theirs, share=1e-4, name=""):
    assert np.abs(theirs).max() > 0
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs).max(), err_msg=name)


def partners(ours, theirs):
    """For each of their rows, our nearest. Rows of nearly equal score may have swapped places."""
    nearest = np.abs(theirs[:, None] - ours).max(axis=2).argmin(axis=1)
    assert sorted(nearest) == list(range(len(ours)))
    return nearest


def test_pretrained_features_are_timms(peer):
    config = with_settings(
        peer.run.settings, {"model.weights": f"timm/{peer.run.settings.model.backbone}.a1_in1k"}
    )
    detector = Detector(config.model, 1)
    initialize(detector, [], config)
    for level, ours in enumerate(detector.backbone(tf.constant(peer.inputs["noise"]))):
        assert_close(ours, peer.outputs[f"timm{level}"])


@pytest.mark.parametrize("image", [0, 1])
def test_features_rpn_outputs_proposals_and_pooled_features(peer, image):
    canvas, size = scale_and_pad(tf.constant(peer.inputs[f"image{image}"]), peer.run.settings.test)
    rpn = peer.detector.first_stage(canvas, size[None])
    for level, ours in enumerate(rpn.features.maps):
        assert_close(ours, peer.outputs[f"map{image}{level}"])
    assert_close(rpn.logits[0], peer.outputs[f"logits{image}"])
    assert_close(rpn.deltas[0], peer.outputs[f"deltas{image}"])
    layer = proposal.layer.ProposalLayer(proposal.ProposalConfig(1000, 200, 0.7, 1e-3))
    boxes, theirs = (
        layer(rpn.logits, rpn.deltas, rpn.anchors, size[None], rpn.level_sizes).boxes[0].numpy(),
        peer.outputs[f"proposals{image}"],
    )
    np.testing.assert_allclose(boxes[partners(boxes, theirs)], theirs, atol=0.02)
    assert_close(
        peer.detector.pool(rpn.features, tf.constant(theirs[None])).grid[0], peer.outputs[f"pooled{image}"]
    )


def test_detections(peer):
    predictor = package.load(peer.run.path)
    for image in range(2):
        found = predictor.detect(peer.inputs[f"image{image}"])
        boxes, scores, labels = (peer.outputs[f"{key}{image}"] for key in ("boxes", "scores", "labels"))
        rows = partners(found.boxes, boxes)
        assert len(rows) == 100 and (found.labels[rows] + 1).tolist() == labels.tolist()
        np.testing.assert_allclose(found.boxes[rows], boxes, atol=0.05)
        np.testing.assert_allclose(found.scores[rows], scores, atol=1e-4)


def test_labels_losses_and_gradients_with_the_same_sample_and_the_same_relus_open(peer, monkeypatch):
    """A ReLU whose input is within rounding of 0 may open for one side only, and move every gradient before
    it by up to a percent. So ours open as theirs did, having checked that the two differ only near 0."""
    stages, real_propose, real_relu = ["anchor", "region"], proposal.layer.propose, tf.nn.relu
    relus = (peer.outputs[f"relu{number}"] for number in itertools.count())

    def propose_as_they_did(*arguments, **keywords):
        found = real_propose(*arguments, **keywords)
        theirs = peer.outputs["training_proposals"]
        rows = partners(found.boxes, theirs)
        np.testing.assert_allclose(found.boxes[rows], theirs, atol=0.02)
        return proposal.Proposals(theirs, found.logits[rows], found.anchor_index[rows])

    def sample_as_they_did(boxes, labels, keys, *others):
        stage, label = stages.pop(0), labels.label[0].numpy()
        real = (label != -2) | (stage == "anchor")  # their proposals have no padding
        np.testing.assert_array_equal(label[real] >= 0, peer.outputs[f"{stage}_labels"] > 0)
        np.testing.assert_array_equal(label[real] == -1, peer.outputs[f"{stage}_labels"] == 0)
        keys = np.zeros(keys.shape, np.float32)
        keys[0, real] = 0.5 * peer.outputs[f"{stage}_chosen"]
        return sample(boxes, labels, keys, *others)

    def open_as_they_did(x):
        if not sys._getframe(1).f_globals["__name__"].startswith("frcnn.model"):
            return real_relu(x)
        ours, theirs = x.numpy(), next(relus)
        is_open = theirs if x.ndim == 4 else theirs[partners(theirs, ours)] > 0
        assert np.abs(ours[(ours > 0) != is_open]).max(initial=0) < 1e-4 * np.abs(ours).max()
        return x * is_open

    monkeypatch.setattr(proposal.layer, "propose", propose_as_they_did)
    monkeypatch.setattr(forward, "sample", sample_as_they_did)
    monkeypatch.setattr(hooks, "sample", sample_as_they_did)
    monkeypatch.setattr(tf.nn, "relu", open_as_they_did)
    # The sparse backward pass would take its ReLUs again. test_model.py holds it to this plain one.
    monkeypatch.setattr(RPN, "_with_sparse_gradient", lambda self, outputs, features: outputs)
    canvas, size = scale_and_pad(tf.constant(peer.inputs["training_image"]), peer.run.settings.test)
    batch = truth_batch(peer.inputs["truth"], peer.inputs["labels"])._replace(images=canvas, sizes=size[None])
    ours, _, result = gradients(peer.detector, batch, peer.run.settings)
    np.testing.assert_allclose(list(result.losses.values()), peer.outputs["losses"], rtol=1e-4)
    theirs = convert(read_state(peer.folder / "gradients.safetensors"), peer.run.settings.model)
    for name, gradient in ours.items():
        assert np.linalg.norm(gradient - theirs[name]) <= 2e-4 * np.linalg.norm(theirs[name]), name


def test_a_pth_file_reads_as_the_safetensors_file_does(peer, peer_python):
    peers_packages = subprocess.check_output(
        [peer_python, "-c", "import torch; print(torch.__path__[0])"], text=True
    )
    script = f"""
import sys
sys.path.append({os.fspath(Path(peers_packages.strip()).parent)!r})
from frcnn.commands.cli import main
main(["import-weights", "weights.pth", "--out", "from_pth"])
"""
    subprocess.run([sys.executable, "-c", script], cwd=peer.folder, check=True)
    np.testing.assert_equal(*(Checkpoints(peer.folder / run).weights() for run in ("from_pth", "run")))

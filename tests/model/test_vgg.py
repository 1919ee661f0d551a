"""VGG16, and the paper's recipe."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from frcnn import Run
from frcnn.model.detector import Detector
from frcnn.model.pretrained import vgg_weights
from frcnn.model.vgg import VGG16
from frcnn.runs.initialize import initialize
from overrides import configured
from small_runs import frcnn, set_flags


def test_its_maps_and_where_it_learns_from():
    vgg = VGG16(4, 2, seed=0)
    shapes = [tuple(x.shape[1:]) for x in vgg(tf.zeros((1, 32, 64, 3)))]
    assert shapes == [(8, 16, 256), (4, 8, 512), (2, 4, 512), (1, 2, 512)]
    assert vgg.trainable_weights[0].name == "backbone.conv3_1.kernel"
    assert vgg.count_params() == 14_714_688  # as published


def test_torchvisions_keys_give_what_timms_do():
    random = np.random.default_rng(0)
    convs = {f"features.{n}.{kind}": np.zeros((1, 1, 3, 3)) for n in range(29) for kind in ("weight", "bias")}
    names = [*(f"backbone.{n}.kernel" for n in range(13)), "head.fc6.kernel"]
    of_timm, of_torchvision = dict(convs), dict(convs)
    for fc, number, shape in ((1, 0, (3, 2, 7, 7)), (2, 3, (3, 3, 1, 1))):
        kernel = of_timm[f"pre_logits.fc{fc}.weight"] = random.normal(size=shape)
        of_torchvision[f"classifier.{number}.weight"] = kernel.reshape(3, -1)
        of_timm[f"pre_logits.fc{fc}.bias"] = of_torchvision[f"classifier.{number}.bias"] = random.normal(
            size=3
        )
    found = vgg_weights(of_timm, names)
    np.testing.assert_equal(found, vgg_weights(of_torchvision, names))
    assert (
        found["head.fc6.kernel"].reshape(7, 7, 2, 3)[4, 5, 1, 2]
        == of_timm["pre_logits.fc1.weight"][2, 1, 4, 5]
    )


@pytest.mark.slow
def test_conv5_and_fc7_are_timms(peer_python, tmp_path):
    random = np.random.default_rng(0)
    images, grid = (random.normal(size=shape).astype("f") for shape in ((2, 96, 160, 3), (3, 7, 7, 512)))
    np.savez(tmp_path / "inputs.npz", images=images, grid=grid)
    subprocess.run(
        [peer_python, Path(__file__).parents[1] / "helpers/peer/vgg_oracle.py", tmp_path], check=True
    )
    config = configured("vgg16_voc07")
    detector = Detector(config.model, 20)
    initialize(detector, [], config)
    fc6, fc7 = detector.head.hidden
    ours = (
        detector.backbone(tf.constant(images))[-1],
        tf.nn.relu(fc7(tf.nn.relu(fc6(tf.reshape(grid, [3, -1]))))),
    )
    for found, theirs in zip(ours, np.load(tmp_path / "outputs.npz").values(), strict=True):
        np.testing.assert_allclose(found, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.slow
def test_the_recipe_takes_real_steps(real_data, tmp_path):
    few = {"train.steps": 2, "data.train_limit": 2, "data.val_limit": 1}
    ended = frcnn(
        "train", "vgg16_voc07", "--data", real_data / "bccd", "--out", tmp_path / "run", *set_flags(few)
    )
    assert ended.status == 0, ended.err
    run = Run(tmp_path / "run")
    assert all(0 < line["loss"] < 10 for line in run.log()) and "VOC_11point" in run.metrics()
    shutil.rmtree(run)  # a gigabyte

"""Importing, on a state dict made here. test_torchvision.py holds the result to torchvision's own."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from frcnn.model.from_torchvision import read_state
from frcnn.runs.checkpoints import read_weights
from frcnn.runs.folder import open_run
from small_runs import frcnn


def state_dict(depths=(2, 2, 2, 2), slots=3, new_names=True):
    """A ResNet of basic blocks, an 8-channel pyramid and a 16-wide head. Biases count up."""
    state = {}

    def layer(name, *shape):
        state.update({f"{name}.weight": np.zeros(shape, "f"), f"{name}.bias": np.arange(shape[0], dtype="f")})

    def normed(conv, norm, *shape):
        state[f"backbone.body.{conv}.weight"] = np.zeros(shape, "f")
        for key, value in {"weight": 6, "bias": 1, "running_mean": 5, "running_var": 4}.items():
            state[f"backbone.body.{norm}.{key}"] = np.full(shape[0], value, "f")

    normed("conv1", "bn1", 64, 3, 7, 7)
    inputs, wrapped = 64, ".0" * new_names
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in (f"layer{stage + 1}.{index}" for index in range(depth)):
            normed(f"{block}.conv1", f"{block}.bn1", width, inputs, 3, 3)
            normed(f"{block}.conv2", f"{block}.bn2", width, width, 3, 3)
            if inputs != width:
                normed(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1, 1)
            inputs = width
        layer(f"backbone.fpn.inner_blocks.{stage}{wrapped}", 8, width, 1, 1)
        layer(f"backbone.fpn.layer_blocks.{stage}{wrapped}", 8, 8, 3, 3)
    layer(f"rpn.head.conv{wrapped * 2}", 8, 8, 3, 3)
    layer("rpn.head.cls_logits", 3, 8, 1, 1)
    layer("rpn.head.bbox_pred", 12, 8, 1, 1)
    layer("roi_heads.box_head.fc6", 16, 8 * 49)
    layer("roi_heads.box_head.fc7", 16, 16)
    layer("roi_heads.box_predictor.cls_score", slots, 16)
    layer("roi_heads.box_predictor.bbox_pred", 4 * slots, 16)
    return state


def imported(folder, state, *arguments):
    save_file(state, folder / "model.safetensors")
    return frcnn("import-weights", folder / "model.safetensors", "--out", folder / "run", *arguments)


def test_old_and_new_key_names_read_the_same(tmp_path):
    for new in (True, False):
        save_file(state_dict(new_names=new), tmp_path / f"{new}.safetensors")
    assert (
        read_state(tmp_path / "True.safetensors").keys() == read_state(tmp_path / "False.safetensors").keys()
    )


def test_the_coco_preset_gives_cocos_ids_and_no_epsilon(tmp_path):
    assert imported(tmp_path, state_dict((3, 4, 6, 3), slots=91), "--preset", "coco_v1").status == 0
    run, weights = open_run(tmp_path / "run"), read_weights(tmp_path / "run", "last")
    assert (run.config.model.backbone, run.config.model.roi_aligned) == ("resnet34", False)
    assert [run.classes[label] for label in (0, 12, 89)] == [
        (1, "person"),
        (13, "stop sign"),
        (90, "toothbrush"),
    ]
    assert set(weights["backbone.conv1.scale"]) == {3} and set(weights["backbone.conv1.bias"]) == {1 - 5 * 3}
    assert weights["head.logits.bias"].tolist() == [*range(1, 91), 0]
    assert weights["head.deltas.bias"].tolist() == list(range(4, 364))


@pytest.mark.slow
def test_an_imported_run_evaluates_exports_and_fine_tunes(scenes, tmp_path):
    run, small = tmp_path / "run", "test={short_side: 64, post_nms_top_n: 20}"
    assert imported(tmp_path, state_dict(), "--set", "data.classes=[star, moon]", "--set", small).status == 0
    assert json.loads(frcnn("evaluate", run, "--data", scenes, "--json").out)["images"] == 9
    assert frcnn("export", run, "--format", "saved_model", "--out", tmp_path / "model").status == 0
    tuning = ["--init-from", run, "--steps", 2, "--set", "train={batch_size: 1, short_side: [64, 64]}"]
    ended = frcnn("train", run / "config.yaml", "--data", scenes, "--out", tmp_path / "tuned", *tuning)
    assert ended.status == 0 and "1 of 4 classes" in ended.out


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, ["--preset", "coco_v1"], "has 2 classes beside the background, and data.classes names 90"),
        ({}, ["--set", "model.anchor_ratios=[1]"], "rpn.deltas.bias has shape (12,), and they give (4,)"),
        ({"roi_heads.mask_head.0.weight": np.zeros(1, "f")}, [], "also has roi_heads.mask_head"),
        ({"backbone.body.layer2.2.bn1.bias": np.zeros(1, "f")}, [], "(2, 3, 2, 2) blocks"),
    ],
)
def test_what_does_not_fit_is_named_and_leaves_no_run(tmp_path, change, arguments, message):
    ended = imported(tmp_path, state_dict() | change, *arguments)
    assert ended.status == 2 and message in ended.err
    assert not (tmp_path / "run").exists()

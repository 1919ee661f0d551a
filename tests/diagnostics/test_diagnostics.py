"""`frcnn proposals` and `frcnn gradients --diagnose`, on a trained run."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

import frcnn as package
from frcnn.diagnostics.probe import Probe
from frcnn.diagnostics.proposal_pictures import objectness
from frcnn.diagnostics.pushes import pushed
from frcnn.inference.load import load_method
from frcnn.method.create import create_method
from frcnn.prepare.datasets import load_for_scoring
from frcnn.runs.checkpoints import Checkpoints
from overrides import opened
from small_runs import frcnn

BUILT_IN = [("head_class", "sampling"), *(("head_box", path) for path in ("sampling", "targets", "whole"))]


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def probed(trained_run):
    run = opened(trained_run, ["train.box_loss_beta=1"])
    probe = Probe(load_method(run))
    return probe, next(probe.run(load_for_scoring(run, None).examples[1:2]))


def test_the_saved_proposals_are_the_detectors_and_their_recall_is_the_evaluations(
    trained_run, scenes, tmp_path
):
    ended = frcnn("proposals", trained_run, "--out", tmp_path, "--json", "--images", 2)
    (summary,) = json.loads(ended.out).values()
    assert summary["AR"] == pytest.approx(read(trained_run / "metrics.json")["proposal_AR"]["100"])
    saved = (
        COCO(scenes / "val/_annotations.coco.json").loadRes(str(tmp_path / "proposals.json")).imgToAnns[20]
    )
    boxes, scores = package.load(trained_run).propose(scenes / "val/2.png")
    np.testing.assert_allclose([row["score"] for row in saved], scores, atol=1e-6)
    boxes[:, 2:] -= boxes[:, :2]
    np.testing.assert_allclose([row["bbox"] for row in saved], boxes, atol=2e-3)
    assert {"recall.png", "proposals.png", "objectness.png", "pushes.png"} <= {
        path.name for path in tmp_path.iterdir()
    }
    (tmp_path / ".frcnn_output").unlink()
    assert "would be lost" in frcnn("proposals", trained_run, "--out", tmp_path).err


def test_the_whole_push_is_the_slope_of_the_loss(probed):
    probe, look = probed
    found = pushed(probe, look)
    assert list(found.pushes) == BUILT_IN
    labels = probe.labels(look, found.boxes)
    for loss, path in (BUILT_IN[0], BUILT_IN[-1]):
        push = found.pushes[loss, path]
        move = 0.02 * push / np.abs(push).max()
        back, forth = (probe.losses(look, found.boxes + sign * move, labels)[loss] for sign in (-1, 1))
        assert (back - forth) / 2 == pytest.approx((push * move).sum(), rel=0.05)
    assert not found.pushes["head_box", "targets"][found.label < 0].any()


def test_the_objectness_map_is_bright_on_the_objects(probed):
    _, look = probed
    bright, inside = objectness(look), np.zeros(look.outputs.batch.sizes[0], bool)
    for x1, y1, x2, y2 in (look.example.boxes * look.scale).astype(int):
        inside[y1:y2, x1:x2] = True
    assert bright.max() == pytest.approx(look.in_pixels(look.outputs.proposals).scores[0], abs=1e-6)
    assert bright[inside].mean() > 3 * bright[~inside].mean()


@pytest.mark.slow
def test_a_diagnosis(trained_run, tmp_path):
    twin = shutil.copytree(trained_run, tmp_path / "twin")
    ended = frcnn(
        "gradients",
        twin,
        "--proposals-from",
        trained_run,
        "--images",
        3,
        "--json",
        "--plot",
        tmp_path / "a.png",
    )
    found = json.loads(ended.out)
    own, moved, lent = found["scores"].values()
    assert own == lent and own["AP"] == pytest.approx(read(trained_run / "metrics.json")["AP"], abs=1e-4)
    assert moved != own and (tmp_path / "a.png").exists()
    assert {(row["loss"], row["path"]) for row in found["pushes"]} == set(BUILT_IN)
    falls = {row["pixels"]: row["held"] for row in found["moves"] if row["path"] == "whole"}
    assert list(falls) == [1, 2, 4, 8] and falls[1] > falls[8]
    early = frcnn("gradients", twin, "--diagnose", "--images", 1, "--checkpoint", 150).out
    then, helped = (
        float(re.search(rf"{name} +(\S+)", early)[1]) for name in ("its own", "halfway to the truth")
    )
    assert then < helped and then < own["AP"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "own"), [("own_methods:Sizes", ("size", "direct")), ("cascade:Cascade", BUILT_IN[0])]
)
def test_a_method_of_ones_own_is_probed(trained_run, monkeypatch, name, own):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "docs/examples")
    run = opened(trained_run, [f"method.name={name}"])
    method = create_method(run.settings, 4, seed=0)
    method.detector.assign(Checkpoints(trained_run).weights())
    probe = Probe(method)
    pushes = probe.pushes(next(probe.run(load_for_scoring(run, None).examples[:1])))
    assert set(pushes) == {*BUILT_IN, own} and pushes[own].any()
    assert own != ("size", "direct") or (pushes[own] == -1).all()


@pytest.mark.slow
def test_runs_side_by_side_whatever_they_are_called(trained_run, tmp_path):
    runs = [shutil.copytree(trained_run, tmp_path / name / "seed0") for name in ("_a $x^$", "b")]
    arguments = ["proposals", *runs, "--out", tmp_path / "out", "--set", "test.post_nms_top_n=2"]
    assert frcnn(*arguments).status == 0 and frcnn(*arguments).status == 0
    summaries = read(tmp_path / "out/recall.json")
    assert list(summaries) == ["_a $x^$/seed0", "b/seed0"] and (tmp_path / "out/uncovered.png").exists()
    assert len(read(tmp_path / "out/uncovered-2.json")) == summaries["b/seed0"]["uncovered"] > 0
    assert "given twice" in frcnn("proposals", runs[0], runs[0], "--out", tmp_path / "other").err

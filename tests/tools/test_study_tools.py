"""The scripts in tools/studies/."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from frcnn.data.splits import load_training
from frcnn.settings.data import DataSettings

ROOT = Path(__file__).parents[2]


def script(name, *arguments):
    command = runpy.run_path(str(ROOT / "tools" / "studies" / f"{name}.py"))["command"]
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def test_the_published_ids_are_those_of_the_studies_images(real_data):
    for split in ("train", "val", "test"):
        published = (ROOT / "experiments/results/people_split" / f"{split}.txt").read_text().split()
        images = (real_data / "coco_people/images" / split).iterdir()
        assert list(map(int, published)) == sorted(int(path.stem) for path in images)


def test_a_rebuilt_split_has_cocos_boxes_on_smaller_images(real_data, tmp_path):
    original = load_training(DataSettings(root=str(real_data / "coco")))[1]
    crowded = next(example for example in original.examples[4:] if example.crowd.any())
    chosen = sorted([*original.examples[:4], crowded], key=lambda example: example.id)
    for split, examples in (("train", chosen[:-2]), ("val", chosen[-2:]), ("test", [])):
        (tmp_path / f"{split}.txt").write_text("\n".join(str(example.id) for example in examples))
    assert script("people_split", real_data / "coco", tmp_path / "out", "--ids", tmp_path).exit_code == 0
    train, val = load_training(DataSettings(root=str(tmp_path / "out")))
    assert [c.name for c in train.classes] == [c.name for c in original.classes]
    for rebuilt, example in zip([*train.examples, *val.examples], chosen, strict=True):
        assert max(rebuilt.size) == 480
        scaled = example.boxes[~example.crowd] * 480 / max(example.size)
        np.testing.assert_allclose(rebuilt.boxes, scaled, atol=0.51)
        np.testing.assert_array_equal(rebuilt.labels, example.labels[~example.crowd])
    refused = script("people_split", real_data / "coco", tmp_path / "other")
    assert refused.exit_code == 2 and "lacks 2584 of the images" in refused.output


@pytest.mark.slow
def test_scales_are_in_units_of_the_rpns_own_box_gradient(trained_run, tmp_path):
    arms = {"stop": {}, "tripled": {"train.loss_weights.rpn_box": 6}}
    arms |= {f"x{scale}": {"gradient.rule": "exact", "gradient.scale": scale} for scale in (1, 4)}
    study = {"recipe": "demo", "seeds": [0], "settings": {"train.loss_weights.rpn_box": 2}, "arms": arms}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    printed = script("scales", tmp_path / "study.yaml", trained_run, "--steps", 2).output.splitlines()
    ratios = {line.split()[0]: float(line.split()[-1]) for line in printed[-3:]}
    assert ratios["tripled"] == 2 and ratios["x4"] == pytest.approx(4 * ratios["x1"], rel=0.01)
    assert ratios["x1"] > 0


@pytest.mark.slow
def test_the_diagnosis_of_a_study_covers_every_checkpoint_and_swap(trained_run, tmp_path):
    for arm in ("a", "b"):
        shutil.copytree(trained_run, tmp_path / "runs" / arm / "seed0")
    assert script("cause", tmp_path, "--out", tmp_path / "out", "--images", 2).exit_code == 0
    pushes, scores, proposals, ends = (
        list(csv.DictReader((tmp_path / f"out/{name}.csv").read_text().splitlines()))
        for name in ("pushes", "scores", "proposals", "ends")
    )
    assert len({(row["step"], row["towards"]) for row in pushes}) > len({row["step"] for row in pushes}) == 3
    own = json.loads((trained_run / "metrics.json").read_text())["AP"]
    same = [float(row["AP"]) for row in scores if "halfway" not in row["proposals"]]
    assert same == pytest.approx([own] * 4, abs=0.005)
    assert (tmp_path / "out/pushes.png").exists()
    assert [row["arm"] for row in proposals] == ["a", "b"] and 0.3 < float(proposals[0]["near_iou"]) < 1
    losses = [json.loads(line)["head_box"] for line in (trained_run / "log.jsonl").read_text().splitlines()]
    assert float(ends[0]["head_box"]) == pytest.approx(np.mean(losses[-len(losses) // 10 :]), rel=1e-3)

"""The scripts in tools/studies/."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from dataset_files import load_training
from frcnn import ablate
from frcnn.ablation import report
from frcnn.ablation.study import load_study
from frcnn.settings.data import DataSettings
from study_folders import STUDY, made_up_evaluation, make_up_study, write_log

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


@pytest.fixture
def made_up(tmp_path, monkeypatch, scenes):
    """Makes a study folder, in which one run has diverged. No figure is drawn."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "save_figure", lambda figure, path: None)
    Path("s.yaml").write_text(
        f"{STUDY}settings: {{data: {{root: {scenes}, split_by: file}}, train.steps: 2}}"
    )

    def make(out, **start):
        make_up_study(
            "s.yaml", Path(out), {"stop": [0] * 5, "up": [0] * 5, "same": [0, None, 0, 0, 0]}, **start
        )
        for number, trial in enumerate(load_study("s.yaml", {}).trials):
            run = trial.folder(Path(out))
            write_log(run.path, [{"head_box": number}, {"head_box": 0}])
            if run.status == "finished":
                made_up_evaluation(run.path, 20, blur=2 if trial.arm == "up" else 4, seed=number)

    return make


def test_seeds_that_were_recorded_apart_give_the_report_of_the_whole_study(made_up):
    made_up("whole")
    ablate("s.yaml", out="whole", report_only=True)
    for part, missing in (("first", ["up/seed3", "*/seed4"]), ("second", ["*/seed[012]"])):
        shutil.copytree("whole/runs", f"{part}/runs")
        for run in [run for pattern in missing for run in Path(part, "runs").glob(pattern)]:
            shutil.rmtree(run)
    assert (
        "6 of 15 runs have not ended" in script("record", "s.yaml", "--runs", "first", "--out", "kept").output
    )
    assert script("record", "s.yaml", "--runs", "second", "--out", "kept").exit_code == 0
    assert script("record", "s.yaml", "--record", "kept/record", "--out", "again").exit_code == 0
    assert "seeds, images" in Path("whole/report.md").read_text()
    for file in ("report.md", "results.csv"):
        assert len({Path(folder, file).read_text() for folder in ("whole", "kept", "again")}) == 1


def test_a_record_refuses_runs_of_other_code_and_a_metric_that_it_lacks(made_up):
    made_up("first")
    made_up("second", code="0123")
    shutil.rmtree("first/runs/up/seed4")
    assert "has no seed of s" in script("record", "s.yaml", "--out", "kept").output
    assert script("record", "s.yaml", "--runs", "first", "--out", "kept").exit_code == 0
    assert "different versions" in script("record", "s.yaml", "--runs", "second", "--out", "kept").output
    assert not Path("kept/record/seed4.npz").exists()
    Path("s.yaml").write_text(Path("s.yaml").read_text() + "\nmetric: APsmall")
    assert "'APsmall'" in script("record", "s.yaml", "--out", "kept").output


def test_a_record_refuses_a_study_whose_settings_are_not_those_of_its_runs(made_up):
    made_up("runs")
    assert script("record", "s.yaml", "--runs", "runs", "--out", "kept").exit_code == 0
    Path("s.yaml").write_text(Path("s.yaml").read_text().replace("train.steps: 2", "train.steps: 3"))
    assert "train.steps was 2, and is now 3" in script("record", "s.yaml", "--out", "kept").output


def test_the_figure_puts_each_arm_at_its_strength_and_its_joint_interval_about_stops_mean(tmp_path):
    (tmp_path / "results.csv").write_text("arm,AP\nstop,0.2\nstop,0.4\nstop,\nnms,0.9\n")
    (tmp_path / "effects.csv").write_text(
        "arm,metric,difference,low,high,joint_low,joint_high\n"
        "whole_0.1,AP,0.01,0,0.02,-0.01,0.03\n"
        "whole_1,AP,-0.1,-0.11,-0.09,-0.12,-0.08\n"
        "whole_1,AP75,-0.2,-0.21,-0.19,,\n"
        "shuffled_1,AP,-0.2,-0.21,-0.19,-0.23,-0.17\n"
        "box_1,AP,-0.05,-0.06,-0.04,-0.07,-0.03\n"
        "nms,AP,0.6,0.5,0.7,0.4,0.8\n"
    )
    (axes,) = runpy.run_path(str(ROOT / "tools/studies/strength.py"))["strength_figure"](tmp_path).axes
    stop, whole, shuffled, box = axes.lines
    np.testing.assert_allclose(stop.get_ydata(), 0.3)
    np.testing.assert_allclose(whole.get_xydata(), [[1.08, 0.31], [10.8, 0.2]])
    np.testing.assert_allclose([*shuffled.get_ydata(), *box.get_ydata()], [0.1, 0.25])
    bars = [bar[:, 1] for family in axes.collections for bar in family.get_segments()]
    np.testing.assert_allclose(bars, [[0.29, 0.33], [0.18, 0.22], [0.07, 0.13], [0.23, 0.27]])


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

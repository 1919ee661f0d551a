"""Every run and study that a release wrote still opens whole. Never regenerate these folders.

They name their data as /data, which is `DATA` here. The pictures and TensorBoard's files have been removed.
"""

import csv
import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from dataset_files import names
from frcnn import InputError, Run, ablate, evaluate
from frcnn.ablation.study import load_study
from frcnn.data.bit_depth import scale_of
from frcnn.prepare.datasets import load_for_scoring, manifest_for
from frcnn.prepare.upgrade import open_manifest
from frcnn.runs.checkpoints import Checkpoints
from frcnn.runs.upgrade import FORMAT, as_meant
from frcnn.settings.config import load_config
from released_data import write_splits
from small_runs import frcnn

FOLDER = Path(__file__).parents[1] / "released_runs"
DATA, STUDIES = FOLDER / "data", FOLDER / "studies"
HALF = "studies/edcdd4a/runs/half/seed0"
RUNS = [
    *(f"format{number}" for number in range(1, FORMAT + 1)),
    "studies/edcdd4a/runs/dense_joint/seed0",
    *(pytest.param(name, marks=pytest.mark.slow) for name in (HALF, "studies/3c038c2/runs/half/seed0")),
]


def copy_of(name, tmp_path):
    return shutil.copytree(FOLDER / name, tmp_path / "copy")


def interrupted(run):
    """Takes a run back to step 38. Returns what it ended with."""
    ended = Checkpoints(run).to_resume(), Run(run).log()
    for name in ("checkpoints/step-0000040.npz", "metrics.json"):
        (run / name).unlink()
    return ended


def assert_ends_on(run, last, log):
    """Only to rounding, since another processor wrote it."""
    for key in log[-1].keys() - {"seconds"}:
        assert [line[key] for line in Run(run).log()] == pytest.approx(
            [line[key] for line in log], 1e-2, 1e-4
        )
    for again, saved in zip(Checkpoints(run).to_resume()[1:], last[1:], strict=True):
        assert again.keys() == saved.keys()
        for name, value in saved.items():
            np.testing.assert_allclose(again[name], value, rtol=1e-2, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", RUNS)
def test_it_finds_the_detections_that_it_saved(name, tmp_path):
    run = copy_of(name, tmp_path)
    record = (run / "run.json").read_bytes()
    assert evaluate(run, data=DATA)["AP"] == pytest.approx(Run(run).metrics()["AP"], abs=1e-4)
    now, then = (
        json.loads((path / "detections.json").read_text()) for path in (run / "evaluations/val", run)
    )
    assert len(then) > 0 and [row["category_id"] for row in now] == [row["category_id"] for row in then]
    np.testing.assert_allclose([row["bbox"] for row in now], [row["bbox"] for row in then], atol=0.01)
    np.testing.assert_allclose([row["score"] for row in now], [row["score"] for row in then], atol=1e-4)
    assert (run / "run.json").read_bytes() == record


@pytest.mark.parametrize("name", RUNS)
def test_it_resumes_to_where_it_ended(name, tmp_path):
    run = copy_of(name, tmp_path)
    last, log = interrupted(run)
    ended = frcnn("train", run / "config.yaml", "--data", DATA, "--out", run)
    assert ended.status == 0 and "Resuming from step 38" in ended.out, ended.err
    assert_ends_on(run, last, log)


def test_the_command_that_began_it_resumes_it_with_the_defaults_of_its_day(tmp_path):
    run = copy_of(HALF, tmp_path)
    last, log = interrupted(run)
    command = ["train", STUDIES / "tiny.yaml", "--data", DATA, "--out", run, "--set", "gradient.rule=exact"]
    for _ in range(2):  # the second finds a folder of today's format
        assert frcnn(*command).status == 0
    assert_ends_on(run, last, log)
    assert Run(run).settings.gradient.paths == ("sampling",)
    assert "gradient.paths was" in frcnn(*command, "--set", "gradient.paths=[sampling, targets]").err


@pytest.mark.parametrize("report_only", [False, True])
@pytest.mark.parametrize("release", ["3c038c2", "edcdd4a"])
def test_a_study_reports_the_same_scores(release, report_only, tmp_path, monkeypatch):
    for figure in ("effects_figure", "secondary_figure", "training_figure"):
        monkeypatch.setattr(f"frcnn.ablation.report.{figure}", lambda *_: None)
    out = copy_of(f"studies/{release}", tmp_path)
    then = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    now = ablate(STUDIES / f"{release}.yaml", out=out, data=DATA, report_only=report_only)["runs"]
    assert [row["status"] for row in now] == ["finished"] * 2
    for key in ("AP", "AP50", "proposal_recall"):
        assert [row[key] for row in now] == pytest.approx([float(row[key]) for row in then], abs=1e-4)
    assert '"gradient.paths": ["sampling"]' in (out / "report.md").read_text(encoding="utf-8")


def test_an_arm_that_had_not_begun_gets_the_defaults_of_its_study(tmp_path):
    out = copy_of("studies/3c038c2", tmp_path)
    shutil.rmtree(out / "runs/half")
    paths = [
        load_study(str(STUDIES / "3c038c2.yaml"), {}, folder).trials[1].config.gradient.paths
        for folder in (out, None)
    ]
    assert paths == [("sampling",), ("sampling", "targets")]


def test_the_best_variant_is_written_as_what_it_is():
    settings = Run(STUDIES / "edcdd4a/runs/dense_joint/seed0").settings
    assert (settings.method.name, settings.gradient.paths) == ("frcnn.experiments.variants:DenseJoint", ())


def test_a_later_cut_keeps_its_old_path():
    stated = {"cuts.second.rule": "exact", "cuts.third.rule": "stop", "cuts.third.paths": ["sampling"]}
    assert as_meant(stated, [{"began_in": 1}], None) == {
        "data.merge_duplicates": False,
        "train.flip": True,
        "cuts.second.rule": "exact",
        "cuts.second.paths": ("sampling",),
        "cuts.third.rule": "stop",
    }


def test_without_its_own_data_a_run_is_not_scored_on_a_folder_that_may_hold_that(tmp_path):
    data = shutil.copytree(DATA, tmp_path / "data")
    file = data / "train/_annotations.coco.json"
    truth = json.loads(file.read_text())
    file.write_text(json.dumps(truth | {"annotations": truth["annotations"][::2]}))
    with pytest.raises(InputError, match="may hold images that"):
        load_for_scoring(Run(FOLDER / HALF).changed({}, data), None)


@pytest.fixture
def second(tmp_path, monkeypatch):
    """The study of 8a2afa3, its data, and the folder of its rule, which is dated before the study."""
    rule = Path(shutil.copy(STUDIES / "released_rule.py", tmp_path))
    os.utime(rule, (0, 0))
    monkeypatch.syspath_prepend(tmp_path)
    return copy_of("studies/8a2afa3", tmp_path), write_splits(tmp_path / "data"), rule


def test_the_near_copies_that_a_release_left_out_stay_out(second):
    out, data, _ = second
    manifest = open_manifest(run := Run(out / "runs/stop/seed0"), run.changed({}, data).settings.data)
    assert names(manifest.train) == ["1.png", "2.png", "4.png", "5.png", "9.png"]
    assert names(manifest.val) == ["3.png", "6.png"]
    assert evaluate(run, data=data)["proposal_recall"] == run.metrics()["proposal_recall"]


@pytest.mark.parametrize("report_only", [False, True])
def test_a_study_with_custom_code_and_a_test_split_reports_the_same(second, report_only):
    out, data, _ = second
    then = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    ablate(STUDIES / "8a2afa3.yaml", out=out, data=data, report_only=report_only)
    now = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [{key: row[key] for key in then[0]} for row in now] == then and not (out / "reports").exists()


def test_a_run_without_a_copy_of_its_code_resumes_unless_the_file_is_newer(second):
    out, data, rule = second
    run = out / "runs/mine/seed0"
    last, log = interrupted(run)
    command = ["train", run / "config.yaml", "--data", data, "--out", run, "--trust-code"]
    began = datetime.fromisoformat(Run(run).starts[0]["time"]).timestamp()
    os.utime(rule, (began + 60, began + 60))
    assert "released_rule.py was saved after it began" in frcnn(*command).err
    os.utime(rule, (began - 60, began - 60))
    assert frcnn(*command).status == 0
    assert_ends_on(run, last, log)
    assert (run / "code/released_rule.py").read_text() == rule.read_text()


def test_fine_tuning_holds_out_what_the_old_run_did(tmp_path):
    old = Run(FOLDER / HALF).changed({}, DATA)
    config = load_config(STUDIES / "tiny.yaml", {"data.root": str(DATA), "train.init_from": str(old)})
    assert names(manifest_for(config, None).val) == names(load_for_scoring(old, None))


def test_the_run_that_it_began_from_is_found_beside_it_or_is_said_to_be_missing(tmp_path):
    parent = shutil.copytree(FOLDER / "format1", tmp_path / "parent")
    child = shutil.copytree(FOLDER / HALF, tmp_path / "child") / "config.yaml"
    child.write_text(child.read_text().replace("init_from: null", "init_from: moved/parent"))
    data = Run(child.parent).changed({}, DATA).settings.data
    manifest = open_manifest(Run(child.parent), data)
    assert (len(manifest.inherited.examples), manifest.inherited.unknown) == (7, [])
    shutil.rmtree(parent)
    assert (
        "moved/parent were not found" in load_for_scoring(Run(child.parent).changed({}, DATA), None).notes[-1]
    )


def test_an_old_run_keeps_the_scale_of_its_16_bit_images(tmp_path):
    run = shutil.copytree(STUDIES / "edcdd4a/runs/half/seed0", tmp_path / "run")
    assert Run(run).settings.data.bit_depth == "brightest"
    settings = run / "config.yaml"
    settings.write_text(settings.read_text().replace("bit_depth: null", "bit_depth: 12"))
    assert scale_of(Run(run).settings.data.bit_depth, Run(run).settings.data.pixel_range) == (0, 4096)

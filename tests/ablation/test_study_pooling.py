"""A study's results are never stale or mixed, and it replaces no file of the user's."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from frcnn import InputError, Run, ablate
from frcnn.ablation import pooling, report, schedule
from frcnn.ablation.launch import Ended
from frcnn.data.manifest import load_manifest
from frcnn.runs.checkpoints import Checkpoint, Checkpoints
from study_folders import data_of, make_up, make_up_study

STUDY = """
recipe: demo
settings: {data.root: data, data.split_by: file}
seeds: [0, 1]
arms: {stop: , mine: {gradient.rule: "ideas.mine:rule"}}
"""
HALF, WHOLE = {"stop": [0.3], "mine": [0.4]}, {"stop": [0.3, 0.3], "mine": [0.4, 0.4]}
OUT = Path("out")


@pytest.fixture(autouse=True)
def trained(tmp_path, scenes, monkeypatch):
    """A working folder with data, a rule and a study. The list gets each run that the study makes up."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes, "data")
    Path("ideas").mkdir()
    Path("ideas/mine.py").write_text(
        "from . import scale\nraise SystemExit('never run')\nrule = scale.SCALE\n"
    )
    Path("ideas/scale.py").write_text("SCALE = 1\n")
    Path("s.yaml").write_text(STUDY)
    monkeypatch.syspath_prepend(tmp_path)
    made = []

    def run_trials(trials, out, launch):
        for trial in trials:
            file, code = launch.handovers[trial.arm][None]
            manifest = load_manifest(file) if file else data_of(trial.config)
            make_up(trial.folder(out), trial.config, 0.5, manifest, code)
            made.append((trial.arm, trial.seed))
            yield Ended(trial, None)

    monkeypatch.setattr(schedule, "run_trials", run_trials)
    for figure in ("effects_figure", "secondary_figure", "training_figure"):
        monkeypatch.setattr(report, figure, lambda *_: None)
    return made


def study(**arguments):
    return ablate("s.yaml", out=OUT, **arguments)


def move_a_box(root):
    path = Path(root, "val/_annotations.coco.json")
    content = json.loads(path.read_text())
    content["annotations"][0]["bbox"][0] += 1
    path.write_text(json.dumps(content))


def test_other_settings_are_refused():
    make_up_study("s.yaml", OUT, HALF)
    with pytest.raises(InputError, match=r"train\.steps was"):
        study(settings={"train.steps": 3})


@pytest.mark.parametrize("report_only", [False, True])
def test_the_same_data_may_move_and_other_data_is_refused(report_only):
    make_up_study("s.yaml", OUT, WHOLE)
    shutil.move("data", "elsewhere")
    assert study(data="elsewhere", report_only=report_only)["effects"][0]["difference"] == pytest.approx(0.1)
    move_a_box("elsewhere")
    with pytest.raises(
        InputError, match=r"the validation split changed: \w+ in out/runs/stop/seed0, \w+ now"
    ):
        study(data="elsewhere", report_only=report_only, pool_versions=True)


def test_data_edited_in_place_is_refused_but_a_report_needs_none():
    make_up_study("s.yaml", OUT, WHOLE)
    move_a_box("data")
    with pytest.raises(InputError, match="different data"):
        study()
    shutil.rmtree("data")
    assert len(study(report_only=True)["runs"]) == 4


def test_runs_that_saw_different_data_are_not_reported_together():
    make_up_study("s.yaml", OUT, WHOLE)
    record = OUT / "runs/mine/seed1/run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"data": {"train": "other"}}))
    with pytest.raises(InputError, match=r"the training split changed: .*other in out/runs/mine/seed1"):
        study(report_only=True)


@pytest.mark.parametrize("scores", [HALF, WHOLE])
def test_an_edit_to_what_the_users_rule_imports_is_refused(scores, trained):
    make_up_study("s.yaml", OUT, scores)
    Path("ideas/scale.py").write_text("SCALE = -10\n")
    with pytest.raises(
        InputError, match=r"(?s)ideas\.mine:rule changed.* out/runs/mine/seed0 and now.*\n\+SCALE = -10"
    ):
        study()
    assert not trained and study(report_only=True)


def test_two_versions_of_frcnn_are_pooled_only_knowingly_and_the_report_says_so(trained):
    make_up_study("s.yaml", OUT, HALF, code="old")
    with pytest.raises(
        InputError, match=r"frcnn changed: old in out/runs/stop/seed0, \w+ now\n.*--pool-versions"
    ):
        study()
    study(pool_versions=True)
    assert trained == [("stop", 1), ("mine", 1)]
    assert "pooled:**\n\n- `frcnn changed: old in" in (OUT / "report.md").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="different versions"):
        study(report_only=True)


def test_code_that_crashed_before_saving_anything_can_be_mended(trained):
    make_up_study("s.yaml", OUT, HALF)
    (OUT / "runs/mine/seed0/metrics.json").unlink()
    Path("ideas/scale.py").write_text("SCALE = 2\n")
    assert {run["status"] for run in study()["runs"]} == {"finished"} and ("mine", 0) in trained


def test_results_are_saved_as_they_arrive_and_an_edit_meanwhile_changes_no_run(monkeypatch, trained):
    honest = schedule.run_trials

    def with_an_edit(*arguments):
        for ended in honest(*arguments):
            if len(trained) == 2:
                assert (OUT / "results.csv").read_text().count("finished") == 1
                Path("ideas/scale.py").write_text("SCALE = 2\n")
                move_a_box("data")
            yield ended

    monkeypatch.setattr(schedule, "run_trials", with_an_edit)
    assert [run["status"] for run in study()["runs"]] == ["finished"] * 4
    assert (OUT / "runs/mine/seed1/code/ideas/scale.py").read_text() == "SCALE = 1\n"


@pytest.mark.parametrize(("package", "name"), [("tensorflow", "TensorFlow"), ("keras", "Keras")])
def test_another_version_of_tensorflow_or_keras_is_noticed(package, name, trained):
    make_up_study("s.yaml", OUT, HALF, packages=pooling.installed_versions() | {package: "0.1"})
    with pytest.raises(InputError, match=rf"{name} changed: 0\.1 in out/runs/stop/seed0, \S+ now"):
        study()
    assert not trained


@pytest.mark.parametrize("name", ["report.md", "table.tex", "results.csv"])
def test_the_users_own_files_are_spared(name, trained):
    Path(name).write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        ablate("s.yaml", out=".")
    assert Path(name).read_text() == "mine" and not trained


def test_adding_another_idea_to_the_file_spoils_no_run(trained):
    make_up_study("s.yaml", OUT, HALF)
    with Path("ideas/mine.py").open("a") as file:
        file.write("import json\nclass Another:\n    pass\n")
    study()
    assert trained == [("stop", 1), ("mine", 1)]


def test_other_first_weights_under_the_same_name_are_refused(trained_run, trained):
    base = Checkpoints(shutil.copytree(trained_run, Path("base")))
    settings = {"train.init_from": "base"}
    make_up_study("s.yaml", OUT, HALF, settings)
    base.save(Checkpoint(301, {name: 2 * value for name, value in base.weights().items()}, {}), keep=2)
    with pytest.raises(InputError, match="the initial weights changed"):
        study(settings=settings, pool_versions=True)
    assert not trained


def test_auto_is_not_left_to_each_of_several_machines(monkeypatch):
    given = []

    def run_trials(trials, out, launch):
        given.append({trial.config.model.precision for trial in trials})
        yield from ()

    monkeypatch.setattr(schedule, "run_trials", run_trials)
    with ThreadPoolExecutor() as executor:
        for where in ({}, {"shard": (0, 2)}, {"executor": executor}):
            study(settings={"model.precision": "auto"}, **where)
    assert given == [{"auto"}, {"float32"}, {"float32"}, {"float32"}]


def test_auto_means_what_it_meant_in_the_first_run_and_two_precisions_are_not_pooled():
    make_up_study("s.yaml", OUT, HALF, {"model.precision": "mixed_bfloat16"})
    study(settings={"model.precision": "auto"})
    later = Run(OUT / "runs/mine/seed1")
    assert later.settings.model.precision == "mixed_bfloat16"
    later.settings_file.write_text(later.settings_file.read_text().replace("mixed_bfloat16", "float32"))
    with pytest.raises(InputError, match=r"model\.precision changed"):
        study(settings={"model.precision": "auto"}, report_only=True)


def test_a_metric_may_be_added_to_an_arms_file_and_edited():
    Path("ideas/mine.py").write_text("def rule(context, d_boxes, d_logits): pass\n")
    study()
    Path("s.yaml").write_text(f"{STUDY}secondary: ['ideas.mine:count']\n")
    for body in ("len(images)", "-len(images)"):
        Path("ideas/mine.py").write_text(
            f"def rule(context, d_boxes, d_logits): pass\ndef count(images): return {body}\n"
            "count.lower_is_better = True\n"
        )
        shutil.rmtree(OUT / "runs/mine/seed1")  # which is made again, with the metric in its copy
        assert {run["status"] for run in study()["runs"]} == {"finished"}

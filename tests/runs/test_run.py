"""`frcnn.Run`, and what a run knows of its inputs."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import frcnn as package
from frcnn import InputError, Run
from frcnn.custom_code.private_package import PrivatePackage
from frcnn.prepare.datasets import load_for_scoring, manifest_for
from frcnn.runs.checkpoints import Checkpoint
from frcnn.runs.folder import RunFolder
from frcnn.runs.log import Log
from frcnn.runs.provenance import without_prose
from frcnn.settings.config import with_settings
from small_runs import CATEGORY_IDS, frcnn, train_arguments

IDEA = """
import frcnn, pathlib
pathlib.Path("imported").touch()
class Mine(frcnn.Method):
    def losses(self, forward):
        return {"mine": 2 * super().losses(forward)["head_box"]}
"""
BRIEF = {"train.steps": 1, "data.val_limit": 1}


def test_it_tells_its_status_settings_log_and_metrics(trained_run, tmp_path):
    run = Run(shutil.copytree(trained_run, tmp_path / "run"))
    assert (run.status, run.settings.train.steps) == ("finished", 300)
    assert tuple(category.id for category in run.classes) == CATEGORY_IDS
    assert [line["step"] for line in run.log()] == list(range(1, 301))
    assert run.metrics() == json.loads((trained_run / "metrics.json").read_text())
    (run.path / "metrics.json").unlink()
    with pytest.raises(InputError, match="no metrics, because it is incomplete"):
        run.metrics()
    (run.path / "divergence.npz").touch()
    assert run.status == "diverged"


def test_it_needs_no_tensorflow(trained_run):
    code = "import sys, frcnn; frcnn.Run(sys.argv[1]).metrics(); assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, trained_run], check=True)


def test_a_bad_line_in_the_log_costs_no_other(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"step": 1}\n\n7\n{"st\n{"step": 2}\n{"step": 3}\n{"step"')
    log = Log(tmp_path, 2)
    log.write({"step": 3, "again": 1})
    log.close()
    assert RunFolder(tmp_path).log() == [{"step": 1}, {"step": 2}, {"step": 3, "again": 1}]


def test_no_older_checkpoint_stands_in_for_a_damaged_last_one(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "checkpoints/step-0000300.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"300\.npz is damaged"):
        package.load(run)


@pytest.mark.parametrize("command", ["train", "ablate demo_gradient"])
def test_an_empty_data_argument_is_refused(command, tmp_path):
    ended = frcnn(*command.split(), "--data", "", "--out", tmp_path)
    assert ended.status == 2 and "data.root is empty" in ended.err


@pytest.fixture(scope="module")
def with_idea(scenes, tmp_path_factory):
    top = tmp_path_factory.mktemp("idea")
    (top / "an_idea.py").write_text(IDEA)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(top)
        patch.syspath_prepend(top)
        assert frcnn(*train_arguments(scenes, "run", BRIEF | {"method.name": "an_idea:Mine"})).status == 0
    return top


@pytest.fixture
def idea(with_idea, tmp_path, monkeypatch):
    """A working folder with a run of a custom method, whose module has not been imported."""
    monkeypatch.chdir(
        shutil.copytree(with_idea, tmp_path / "copy", ignore=lambda *_: ["imported", "__pycache__"])
    )
    monkeypatch.syspath_prepend(Path.cwd())
    finders = [finder for finder in sys.meta_path if not isinstance(finder, PrivatePackage)]
    monkeypatch.setattr(sys, "meta_path", finders)


def test_an_edited_idea_is_shown_and_then_replaces_the_run_or_goes_on_with_it(idea, scenes):
    command, edited = (
        train_arguments(scenes, "run", BRIEF | {"method.name": "an_idea:Mine"}),
        IDEA.replace("2 *", "6 *"),
    )
    before = Run("run").log()[0]["mine"]
    Path("an_idea.py").write_text(edited)
    ended = frcnn(*command)
    assert ended.status == 2 and '\n+        return {"mine": 6 *' in ended.err and "AP" not in ended.out
    assert "--overwrite" in ended.err and "--accept-changes" in ended.err
    assert Path("run/code/an_idea.py").read_text() == IDEA

    assert frcnn(*command, "--accept-changes").status == 0
    assert Run("run").log()[0]["mine"] == before and Path("run/code/an_idea.py").read_text() == edited
    assert "6 *" in Run("run").starts[-1]["accepted_changes"]
    assert Path("run/earlier_code/start1/an_idea.py").read_text() == IDEA

    Path("run/notes.txt").write_text("mine")
    assert frcnn(*command, "--overwrite").status == 0
    assert Run("run").log()[0]["mine"] == pytest.approx(3 * before) and len(Run("run").starts) == 1
    assert Path("run/notes.txt").read_text() == "mine"


def test_an_edit_that_reaches_the_runs_copy_too_is_noticed_and_a_file_beside_it_is_not(idea, scenes):
    Path("run/code/analysis.py").write_text("raise SystemExit")
    assert package.load("run").class_names
    for file in ("an_idea.py", "run/code/an_idea.py"):
        Path(file).write_text(IDEA.replace("2 *", "6 *"))
    for command in (
        train_arguments(scenes, "run", BRIEF | {"method.name": "an_idea:Mine"}),
        ["evaluate", "run"],
    ):
        ended = frcnn(*command)
        assert ended.status == 2 and "run/code/an_idea.py has been edited" in ended.err


def test_overwrite_deletes_neither_what_the_run_builds_on_nor_what_was_there_before_it(idea, scenes):
    ended = frcnn(*train_arguments(scenes, "run", BRIEF), "--overwrite", "--init-from", "run")
    assert "which this run builds on" in ended.err and Run("run").status == "finished"
    Path("mine/evaluations").mkdir(parents=True)
    assert "mine/evaluations would be lost" in frcnn(*train_arguments(scenes, "mine", BRIEF)).err


def test_another_runs_scores_are_set_aside(idea, trained_run):
    first = package.evaluate(trained_run, out="scores")
    with pytest.warns(UserWarning, match="earlier-1"):
        package.evaluate("run", out="scores")
    assert json.loads(Path("scores/earlier-1/metrics.json").read_text()) == first


def test_a_run_is_scored_from_its_copy_by_its_maker_and_by_a_colleague(idea, tmp_path, monkeypatch):
    Path("an_idea.py").write_text("raise SystemError('the original has moved on')")
    assert package.evaluate("run")["detections"] == Run("run").metrics()["detections"]
    Path("an_idea.py").unlink()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "elsewhere"))
    assert package.load(shutil.move("run", tmp_path / "handed_over"), trust_code=True).class_names


def test_ones_own_run_needs_no_flag_though_its_file_has_grown(idea):
    Path("an_idea.py").write_text(IDEA + "class Next(Mine):\n    pass\n")
    assert package.load(Run("run")).class_names and Path("imported").exists()


@pytest.mark.parametrize("stranger", ["another user", "other options", "another copy"])
def test_another_users_run_imports_nothing_without_consent(idea, scenes, tmp_path, monkeypatch, stranger):
    if stranger == "another user":
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "elsewhere"))
    elif stranger == "another copy":
        Path("run/code/an_idea.py").write_text(IDEA + "print()\n")
    else:
        Path("run/config.yaml").write_text(
            Path("run/config.yaml").read_text().replace("options: {}", "options: {a: 1}", 1)
        )
    Path("based.yaml").write_text("base: run/config.yaml\n")
    Path("study.yaml").write_text("recipe: run/config.yaml\nseeds: [0]\narms: {a: , b: }\n")
    for command in (
        "evaluate run",
        f"detect run {scenes}/val --out out",
        "export run --format saved_model --out out",
        "gradients run",
        "gradients run --diagnose",
        "gradients run/config.yaml",
        "proposals run --out out",
        "train run/config.yaml --out out",
        "train based.yaml --out out",
        "ablate study.yaml --out out",
    ):
        ended = frcnn(*command.split())
        assert ended.status == 2 and "--trust-code" in ended.err and not Path("imported").exists(), command
    if stranger == "another user":
        assert package.load("run", trust_code=True).class_names


def test_initial_weights_and_precision_are_held_by_content(trained_run, scenes, tmp_path, monkeypatch):
    base = Run(shutil.copytree(trained_run, tmp_path / "base"))
    monkeypatch.setattr("frcnn.model.precision.has_bfloat16", lambda: False)

    def train(**more):
        settings = BRIEF | {"model.precision": "auto", "train.init_from": base.path} | more
        return frcnn(*train_arguments(scenes, tmp_path / "run", settings))

    assert train().status == 0 and Run(tmp_path / "run").settings.model.precision == "float32"
    assert "model.precision changed" in train(**{"model.precision": "mixed_bfloat16"}).err
    moved = shutil.copytree(base, tmp_path / "moved")
    base.checkpoints.save(Checkpoint(301, {k: -v for k, v in base.checkpoints.weights().items()}, {}), keep=2)
    assert "the initial weights changed" in train().err
    monkeypatch.setattr("frcnn.model.precision.has_bfloat16", lambda: True)
    assert train(**{"train.init_from": moved}).status == 0
    assert Run(tmp_path / "run").settings.model.precision == "float32"


def test_what_an_earlier_run_trained_on_is_never_scored(trained_run, scenes, tmp_path):
    swapped = {"data.train_split": "val", "data.val_split": "train", "train.init_from": str(trained_run)}
    data = shutil.copytree(scenes, tmp_path / "data")
    config = with_settings(Run(trained_run).settings, swapped | {"data.root": str(data)})
    with pytest.raises(InputError, match="nothing to score"):
        manifest_for(config, None)
    shutil.copy(data / "train/9.png", data / "train/3.png")
    with (data / "train/3.png").open("ab") as file:
        file.write(b"new")
    found = manifest_for(config, None)
    assert [example.name for example in found.val.examples] == ["3.png"] and len(found.trained.examples) == 18

    later = Run(shutil.copytree(trained_run, tmp_path / "later"))
    found.save(later.path / "manifest.npz")
    with pytest.raises(InputError, match="nothing to score"):
        load_for_scoring(later, "val")


def test_the_callers_random_state_is_left_alone(idea):
    import keras
    import tensorflow as tf

    def draws(between):
        keras.utils.clear_session()  # or an older Keras's own generator would go on
        keras.utils.set_random_seed(5)
        first = tf.random.uniform(()), keras.random.uniform(())
        between()
        return [
            *map(float, first),
            float(tf.random.uniform(())),
            float(keras.random.uniform(())),
            random.random(),
        ]

    assert draws(lambda: package.load("run")) == draws(lambda: None)


def test_another_keras_back_end_is_named(trained_run, monkeypatch):
    code = "import sys, frcnn; frcnn.load(sys.argv[1])"
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    ended = subprocess.run([sys.executable, "-c", code, trained_run], capture_output=True, text=True)
    assert "InputError: Keras's back end is jax" in ended.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_log_that_cannot_be_written_is_named(tmp_path):
    log = Log(tmp_path, 0)
    with Path("/dev/full").open("wb") as full:
        os.dup2(full.fileno(), log._file.fileno())
    for action in (lambda: log.write({"step": 1}), log.close):
        with pytest.raises(OSError, match=r"No space left on device.*log\.jsonl"):
            action()


def test_a_comment_or_a_docstring_in_our_source_is_no_new_version_but_a_string_is():
    plain = b'def f(x):\n    return x + "# a"\n'
    commented = (
        b'"""A module."""\n\n# why\ndef f(x):\n    """More\n    lines."""\n    return x + "# a"  # so\n'
    )
    assert without_prose(commented) == without_prose(plain) == plain.rstrip()
    assert without_prose(plain.replace(b"# a", b"# b")) != without_prose(plain)

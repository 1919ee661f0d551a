"""A study's processes: where they run, what they leave, and that none outlives it."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from frcnn import InputError, ablate, evaluate
from frcnn.ablation import launch, progress
from frcnn.ablation.study import load_study
from frcnn.runs.checkpoints import Checkpoint, Checkpoints
from frcnn.runs.log import read_log
from small_runs import FRCNN, LOOK_ALIKES, set_flags
from study_folders import write_log

# In place of a trainer: it notes its GPUs, and ends once the test has made the file `go`.
STAND_IN = """
import os, pathlib, sys, time
run = pathlib.Path(sys.argv[1])
(run / "gpus").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
while not (run / "go").exists():
    time.sleep(0.01)
(run / "metrics.json").touch()
"""


def trials_of(folder, seeds, **settings):
    (folder / "s.yaml").write_text(f"recipe: demo\nseeds: {list(range(seeds))}\narms: {{a: , b: }}")
    return load_study(
        str(folder / "s.yaml"), {f"train.{key}": value for key, value in settings.items()}
    ).trials


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("visible", "jobs", "devices", "expected"),
    [
        (None, 2, 1, ["GPU-a", "GPU-b", "GPU-b", "GPU-b"]),  # the first run outlasts the others
        ("4,6,5,7", 2, 2, ["4,6", "5,7", "5,7", "5,7"]),
        ("0,1", 4, 1, ["0", "1", "0", "1"]),
        ("-1", 2, 1, ["-1"] * 4),
    ],
)
def test_runs_are_spread_over_the_gpus(tmp_path, monkeypatch, visible, jobs, devices, expected):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(launch, "WORKER", (sys.executable, "-S", "-c", STAND_IN))
    trials = trials_of(tmp_path, 2, devices=devices)
    folders = [trial.folder(tmp_path).path for trial in trials]
    for folder in folders[jobs - 1 :]:
        folder.mkdir(parents=True), (folder / "go").touch()
    for ended in launch.run_trials(trials, tmp_path, launch.Launch.as_here(jobs)):
        assert ended.failure is None
        if ended.trial is trials[-1]:
            for folder in folders:
                (folder / "go").touch()
    assert [(folder / "gpus").read_text() for folder in folders] == expected


def test_a_failure_is_named_and_the_other_runs_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "WORKER", (sys.executable, "-S", "-c", "raise SystemExit('out of luck')"))
    failures = [
        ended.failure
        for ended in launch.run_trials(trials_of(tmp_path, 1), tmp_path, launch.Launch.as_here())
    ]
    assert failures == [f"{tmp_path}/runs/{arm}/seed0/output.txt, status 1: out of luck" for arm in "ab"]


def test_the_time_left_follows_from_the_steps_so_far(tmp_path, monkeypatch, capsys):
    first, second, *_ = trials = trials_of(tmp_path, 2, steps=99)
    clock = iter([0, 300])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    second.folder(tmp_path).path.mkdir(parents=True)
    write_log(second.folder(tmp_path).path, [{}] * 50)
    progress.Progress(trials, tmp_path, {}).ended(first, "finished", [second])
    assert capsys.readouterr().out.endswith("finished. 3 to go, about 08:20 left\n")  # 150 of 400 took 300 s


def test_only_whole_last_weights_take_the_place_of_the_other_checkpoints(tmp_path):
    for step in (1, 2):
        Checkpoints(tmp_path).save(Checkpoint(step, {"w": np.array(step)}, {"m": np.zeros(9)}), keep=2)
    Checkpoints(tmp_path).save_if_best(1, {"w": np.array(1)}, 0.5)
    last = tmp_path / "checkpoints/step-0000002.npz"
    whole = last.read_bytes()
    last.write_bytes(whole[:-30])
    with pytest.raises(InputError, match="is damaged"):
        Checkpoints(tmp_path).keep_last_weights()
    assert len(list(last.parent.iterdir())) == 3
    last.write_bytes(whole)
    Checkpoints(tmp_path).keep_last_weights()
    assert list(last.parent.iterdir()) == [last] and Checkpoints(tmp_path).to_resume() == (2, {"w": 2}, {})


@pytest.mark.slow
def test_a_real_study_from_a_thread(scenes, tmp_path, monkeypatch):
    """With a rule that only sys.path leads to, in two shards, and then with a changed evaluation."""
    (tmp_path / "own_rule.py").write_text("from proposal.layer import exact_rule as rule\n")
    monkeypatch.syspath_prepend(tmp_path)
    text = """
        recipe: demo
        settings: {train: {steps: 4, optimizer: sgd, warmup_steps: 0, checkpoint_every: 2}}
        seeds: [3]
        arms:
          stop:
          wild: {train.learning_rate: 1e12}
          measure: {gradient: {rule: "own_rule:rule", control: measure}}
        evaluations: {few: {split: train, test.max_detections: 2}}
        metric: few:AR100
    """
    (tmp_path / "s.yaml").write_text(text)

    def statuses(**arguments):
        with ThreadPoolExecutor() as pool:
            tables = pool.submit(
                ablate, tmp_path / "s.yaml", out=tmp_path, data=scenes, settings=LOOK_ALIKES, **arguments
            ).result()
        return [run["status"] for run in tables["runs"]]

    assert statuses(shard=(1, 2)) == ["incomplete"] * 3
    assert statuses(shard=(0, 2), jobs=2, last_weights_only=True) == ["finished", "diverged", "finished"]
    stop, wild, measure = (tmp_path / "runs" / arm / "seed3" for arm in ("stop", "wild", "measure"))
    np.testing.assert_equal(Checkpoints(measure).weights(), Checkpoints(stop).weights())
    assert read_log(wild)[0]["loss"] == pytest.approx(read_log(stop)[0]["loss"])
    assert len(list(stop.glob("checkpoints/*"))) == 1

    (tmp_path / "s.yaml").write_text(text.replace("max_detections: 2", "max_detections: 1"))
    assert statuses(report_only=True) == ["incomplete", "diverged", "incomplete"]
    assert statuses() == ["finished", "diverged", "finished"]
    saved = json.loads((stop / "evaluations/study-few/metrics.json").read_text())
    assert saved == evaluate(stop, split="train", settings={"test.max_detections": 1})
    assert saved["detections"] == 9 and len(json.loads((stop / "run.json").read_text())["starts"]) == 1


@pytest.mark.slow
def test_a_killed_study_leaves_no_trainer_and_loses_no_step(scenes, tmp_path):
    run = trials_of(tmp_path, 1)[0].folder(tmp_path).path
    study = subprocess.Popen(
        [*FRCNN, "ablate", tmp_path / "s.yaml", "--data", scenes, "--out", tmp_path, *set_flags(LOOK_ALIKES)]
    )
    try:
        wait_for(lambda: read_log(run))
        (trainer,) = Path(f"/proc/{study.pid}/task/{study.pid}/children").read_text().split()
    finally:
        os.kill(study.pid, signal.SIGKILL)
        study.wait()
    with FileLock(run / ".lock", timeout=30):
        assert Checkpoints(run).to_resume().step == read_log(run)[-1]["step"] < 100
    wait_for(lambda: not Path(f"/proc/{trainer}/fd/1").exists(), 30)

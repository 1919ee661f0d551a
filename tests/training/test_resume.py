"""Runs that stop, for any reason, and go on."""

import json
import re
import resource
import shutil
import signal
import subprocess
import time
from functools import partial

import numpy as np
import pytest

from detector_cases import plain_losses, plain_method, scene_batch
from frcnn import Run
from frcnn.data.records import Category
from frcnn.errors import InputError
from frcnn.model.detector import Detector
from frcnn.runs.checkpoints import Checkpoint, Checkpoints
from frcnn.runs.folder import RunFolder
from frcnn.runs.initialize import initialize
from frcnn.runs.log import read_log
from frcnn.training.guards import not_finite
from overrides import configured
from small_runs import FRCNN, assert_same_run, frcnn, train_arguments

# A live, ramped and shuffled gradient, so that every random stream and the step count take part.
SETTINGS = {
    "train.steps": 60,
    "train.checkpoint_every": 20,
    "train.evaluate_every": 40,
    "gradient": "{rule: exact, ramp_steps: 50, control: shuffled}",
}


@pytest.fixture(scope="module")
def whole(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    assert frcnn(*train_arguments(scenes, out, SETTINGS)).status == 0
    return out


def test_a_damaged_checkpoint_and_a_torn_log_resume_to_the_same_bits(whole, scenes, tmp_path):
    run, moved = shutil.copytree(whole, tmp_path / "run"), shutil.copytree(scenes, tmp_path / "moved")
    newest = run / "checkpoints/step-0000060.npz"
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content)
    (run / "log.jsonl").write_bytes((run / "log.jsonl").read_bytes()[:-500] + b"\0\0\n{")
    (run / "validation.jsonl").unlink()
    (run / "checkpoints/best.npz").write_bytes(b"")
    ended = frcnn(*train_arguments(moved, run, SETTINGS | {"train.workers": 3, "proposals.backend": "numpy"}))
    assert "step-0000060.npz is damaged" in ended.err and "Resuming from step 40" in ended.out
    assert_same_run(run, whole)
    assert read_log(run, "validation.jsonl") == read_log(whole, "validation.jsonl") != []
    np.testing.assert_equal(Checkpoints(run).weights("best"), Checkpoints(whole).weights("best"))
    assert [(start["step"], start["nms_backend"]) for start in Run(run).starts] == [
        (0, "cpu"),
        (40, "numpy"),
    ]


def test_other_settings_or_data_are_refused_and_nothing_changes(whole, scenes, tmp_path):
    before = {path: path.read_bytes() for path in whole.rglob("*") if path.is_file()}
    ended = frcnn(*train_arguments(scenes, whole, SETTINGS | {"train.seed": 5}))
    assert ended.status == 2 and "train.seed was 0, and is now 5" in ended.err
    other = shutil.copytree(scenes, tmp_path / "other")
    shutil.copy(other / "train/3.png", other / "train/6.png")
    assert "the training split changed" in frcnn(*train_arguments(other, whole, SETTINGS)).err
    assert {path: path.read_bytes() for path in whole.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "losses.png"])
def test_a_folder_with_someone_elses_files_is_not_written_over(scenes, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert re.search(f"{name}.* would be lost", frcnn(*train_arguments(scenes, tmp_path, {})).err)
    assert (tmp_path / name).read_text() == "mine"


def test_a_run_has_one_writer(scenes, tmp_path):
    with RunFolder(tmp_path).locked():
        assert "Another process is writing" in frcnn(*train_arguments(scenes, tmp_path, {})).err


def test_a_newer_format_is_refused(whole, tmp_path):
    run = shutil.copytree(whole, tmp_path / "run")
    (run / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="has format 99"):
        Run(run)


def test_the_last_few_checkpoints_and_the_best_are_kept(tmp_path):
    for step, ap in enumerate([0.1, 0.5, 0.3, 0.5], 1):
        weights = {"w": np.array(step)}
        Checkpoints(tmp_path).save(Checkpoint(step, weights, {}), keep=2)
        Checkpoints(tmp_path).save_if_best(step, weights, ap)
    assert sorted(path.stem for path in (tmp_path / "checkpoints").iterdir()) == [
        "best",
        "step-0000003",
        "step-0000004",
    ]
    assert (Checkpoints(tmp_path).weights("best")["w"], Checkpoints(tmp_path).weights()["w"]) == (2, 4)


def test_with_every_checkpoint_damaged_nothing_starts_over(tmp_path):
    Checkpoints(tmp_path).save(Checkpoint(1, {"w": np.zeros(9)}, {}), keep=2)
    (tmp_path / "checkpoints/step-0000001.npz").write_bytes(b"")
    with pytest.raises(InputError, match="no older checkpoint"):
        Checkpoints(tmp_path).to_resume()


def test_divergence_stops_before_the_update_and_can_be_replayed(scenes, tmp_path):
    wild = {
        "train.optimizer": "sgd",
        "train.learning_rate": 1e12,
        "train.checkpoint_every": 1,
        "train.warmup_steps": 0,
    }
    ended = frcnn(*train_arguments(scenes, tmp_path, wild))
    assert ended.status == 1
    assert re.search(r"Diverged at step 2: \w+ is (nan|inf).* on \d.png, \d.png", ended.err)
    last = Checkpoints(tmp_path).to_resume()
    assert last.step == len(read_log(tmp_path)) == 1
    assert all(np.isfinite(weight).all() for weight in last.weights.values())
    assert "nan" in frcnn("gradients", tmp_path, "--replay", "--json").out


@pytest.mark.parametrize(
    ("weight", "term"),
    [
        ("rpn.logits", "rpn_objectness"),
        ("rpn.deltas", "rpn_box"),
        ("head.logits", "head_class"),
        ("head.deltas", "head_box"),
    ],
)
def test_the_loss_term_that_is_not_finite_is_the_one_named(weight, term):
    config = configured("demo")
    detector = Detector(config.model, 4)
    bias = detector.named_weights()[f"{weight}.bias"]
    bias.assign(np.full(bias.shape, np.nan))
    losses = plain_losses(plain_method(detector, config), scene_batch(config))
    assert not_finite({name: float(loss) for name, loss in losses.items()}, list(losses)) == [
        f"{term} is nan"
    ]


@pytest.mark.parametrize("spelling", ["triangle", "Triangle"])
def test_fine_tuning_keeps_the_rows_of_classes_whose_names_match(trained_run, spelling):
    config = configured("demo", [f"train.init_from={trained_run}"])
    detector = Detector(config.model, 2)
    fresh = detector.head.logits.kernel.numpy()
    notes = initialize(detector, [Category(1, "moon"), Category(2, spelling)], config)
    assert "1 of 2 classes" in notes[0] and notes[1:] == ["Classes not loaded: moon"]
    old, new = (
        Checkpoints(trained_run).weights(),
        {name: w.numpy() for name, w in detector.named_weights().items()},
    )
    np.testing.assert_array_equal(new["head.logits.kernel"][:, 1:], old["head.logits.kernel"][:, [2, 4]])
    np.testing.assert_array_equal(new["head.logits.kernel"][:, 0], fresh[:, 0])
    np.testing.assert_array_equal(new["head.deltas.bias"][4:], old["head.deltas.bias"][8:12])
    np.testing.assert_array_equal(new["rpn.conv.kernel"], old["rpn.conv.kernel"])


def test_fine_tuning_lists_what_does_not_fit_and_refuses_another_backbone(trained_run):
    classes = Run(trained_run).classes
    config = configured("demo", [f"train.init_from={trained_run}", "model.roi_size=3"])
    assert initialize(Detector(config.model, 4), classes, config)[1:] == [
        "Those weights learnt with other settings: model.roi_size=5",
        "Weights not loaded: head.fc1.kernel",
    ]
    config = configured("demo", [f"train.init_from={trained_run}", "model.backbone=own_code:backbone"])
    with pytest.raises(InputError, match="has another backbone"):
        initialize(Detector(config.model, 4), classes, config)


def start(scenes, out, settings, **options):
    command = [*FRCNN, *train_arguments(scenes, out, SETTINGS | settings)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.communicate(timeout=5)[0]
        time.sleep(0.0005)


@pytest.mark.slow
def test_real_processes_survive_signals_a_kill_in_mid_save_and_a_full_disk(whole, scenes, tmp_path):
    step = 0
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        # Under nohup, or in the background of a shell, it would inherit that the signal is ignored.
        process = start(scenes, tmp_path, {}, preexec_fn=partial(signal.signal, number, signal.SIG_DFL))
        wait_until(lambda step=step: len(read_log(tmp_path)) > step + 2, process)
        process.send_signal(number)
        said = process.communicate()[0]
        step = Checkpoints(tmp_path).to_resume().step
        assert (
            process.returncode == 128 + number and f"saved step {step}." in said and "Traceback" not in said
        )
        assert step == len(read_log(tmp_path)) < 40

    process = start(scenes, tmp_path, {"train.checkpoint_every": 1})

    def saving():
        return any(tmp_path.glob("checkpoints/.step*.partial"))

    def frozen_in_mid_save():
        if not saving():
            return False
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
        return saving() or process.send_signal(signal.SIGCONT)

    wait_until(frozen_in_mid_save, process)
    assert "Another process is writing" in frcnn(*train_arguments(scenes, tmp_path, SETTINGS)).err
    process.kill()
    process.communicate()
    step = Checkpoints(tmp_path).to_resume().step

    # A limit on the size of files fails a write part of the way through, as a full disk does.
    process = start(
        scenes, tmp_path, {}, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    )
    said = process.communicate()[0]
    assert process.returncode == 2 and ".npz: File too large" in said and "Traceback" not in said
    assert Checkpoints(tmp_path).to_resume().step == step and not saving()

    assert f"Resuming from step {step}" in frcnn(*train_arguments(scenes, tmp_path, SETTINGS)).out
    assert_same_run(tmp_path, whole)

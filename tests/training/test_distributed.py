"""Passes, devices and workers give the result of one process at the same global batch."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from frcnn.errors import InputError
from frcnn.runs.checkpoints import Checkpoints
from frcnn.runs.log import read_log
from frcnn.settings.train import TrainSettings
from frcnn.training.step import pass_size
from small_runs import FRCNN, frcnn, train_arguments

# Few steps of gentle SGD, so that a difference in rounding stays one. Clipping acts on every step.
SETTINGS = {
    "train": "{steps: 12, batch_size: 4, optimizer: sgd, learning_rate: 0.01, clip_norm: 0.5}",
    "train.checkpoint_every": 3,
    # Every proposal is sampled. The untrained logits lie as close as 1e-9, so rounding can swap two ranks,
    # and a part drawn by rank would then differ. The anchors and the shuffle still draw at random.
    "train.regions_per_image": 128,
    "gradient": "{rule: exact, control: shuffled, clip: 0.01, ramp_steps: 4}",
    "gradient.paths": "[sampling, targets, objectness]",
}


@pytest.fixture(scope="module")
def alone(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    assert frcnn(*train_arguments(scenes, out, SETTINGS)).status == 0
    assert all(line["gradient_clipped"] for line in read_log(out))
    return out


def assert_matches(run, alone):
    for line, expected in zip(read_log(run), read_log(alone), strict=True):
        assert line | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=2e-3, abs=1e-4)
    weights = Checkpoints(run).to_resume().weights
    for name, expected in Checkpoints(alone).to_resume().weights.items():
        np.testing.assert_allclose(weights[name], expected, atol=2e-6, err_msg=name)
    found, expected = (json.loads((path / "metrics.json").read_text()) for path in (run, alone))
    assert (found["detections"], found["proposal_recall"]) == (
        expected["detections"],
        expected["proposal_recall"],
    )
    assert found["AP50"] == pytest.approx(expected["AP50"], abs=1e-3)


@pytest.fixture
def network():
    """A prefix that runs a command in a namespace with only loopback: workers listen on every interface."""
    script = "ip link set lo up && echo ready && exec cat"
    unshare = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", script]
    with subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if holder.stdout.readline() != "ready\n":
            pytest.skip("cannot make a network namespace; it needs unshare and iproute2")
        interfaces = Path(f"/proc/{holder.pid}/net/route").read_text().splitlines()[1:]
        assert not interfaces, "the namespace has a route out"
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@pytest.fixture
def workers(network, scenes):
    started = []

    def start(out, settings):
        cluster = {"worker": ["127.0.0.1:23451", "127.0.0.1:23452"]}
        for index in range(2):
            task = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = [
                *network,
                *FRCNN,
                *train_arguments(scenes, out, SETTINGS | settings),
                "--trust-network",
            ]
            environment = os.environ | {"TF_CONFIG": task}
            started.append(
                subprocess.Popen(
                    command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
                )
            )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_pass_takes_the_most_images_that_divide_a_devices_share():
    sizes = [
        pass_size(TrainSettings(images_per_pass=most), replicas)
        for most, replicas in [(None, 2), (3, 1), (2, 16)]
    ]
    assert sizes == [8, 2, 1]
    with pytest.raises(InputError, match="16 cannot be shared evenly by 3 devices"):
        pass_size(TrainSettings(), 3)


@pytest.mark.slow
def test_accumulating_over_passes(alone, scenes, tmp_path):
    assert frcnn(*train_arguments(scenes, tmp_path, SETTINGS | {"train.images_per_pass": 1})).status == 0
    assert_matches(tmp_path, alone)


@pytest.mark.parametrize(
    "value", ["{", '{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 3}}']
)
def test_a_bad_tf_config_is_named(scenes, tmp_path, monkeypatch, value):
    monkeypatch.setenv("TF_CONFIG", value)
    ended = frcnn(*train_arguments(scenes, tmp_path, {}))
    assert ended.status == 2 and "--trust-network" in ended.err
    ended = frcnn(*train_arguments(scenes, tmp_path, {}), "--trust-network")
    assert ended.status == 2 and "TF_CONFIG does not name a cluster" in ended.err


@pytest.mark.slow
def test_two_logical_devices(alone, scenes, tmp_path):
    arguments = train_arguments(scenes, tmp_path, SETTINGS | {"train.devices": 2, "train.images_per_pass": 1})
    ended = subprocess.run([*FRCNN, *arguments], capture_output=True, text=True)
    assert "on 2 " in ended.stdout and ended.returncode == 0, ended.stderr
    assert_matches(tmp_path, alone)


@pytest.mark.slow
def test_ones_own_loss_and_weights_on_two_devices_in_two_passes(scenes, tmp_path):
    own = SETTINGS | {"method.name": "own_methods:Extra", "gradient.losses": "[head_box, size]"}
    assert frcnn(*train_arguments(scenes, tmp_path / "alone", own)).status == 0
    shared = train_arguments(scenes, tmp_path / "two", own | {"train.devices": 2, "train.images_per_pass": 1})
    subprocess.run([*FRCNN, *shared], cwd=Path(__file__).parents[1] / "helpers", check=True)
    assert_matches(tmp_path / "two", tmp_path / "alone")
    assert Checkpoints(tmp_path / "two").to_resume().weights["method.target.0"] != 3


@pytest.mark.slow
def test_two_workers_lose_one_and_resume_on_two_and_on_one(alone, scenes, workers, tmp_path):
    def kill_after(step, victim):
        pair = workers(tmp_path, {})
        deadline = time.monotonic() + 300
        while len(read_log(tmp_path)) <= step:
            assert pair[0].poll() is None and time.monotonic() < deadline, pair[0].communicate(timeout=5)[0]
            time.sleep(0.002)
        pair[victim].kill()
        survivor = pair[1 - victim]
        said = survivor.communicate(timeout=300)[0]
        assert (
            survivor.returncode == 1
            and "Lost contact with another worker" in said
            and "Traceback" not in said
        ), said

    kill_after(3, victim=1)
    kill_after(6, victim=0)
    assert "Resuming from step" in frcnn(*train_arguments(scenes, tmp_path, SETTINGS)).out
    assert_matches(tmp_path, alone)


@pytest.mark.slow
def test_two_workers_train_and_evaluate_as_one_process_does(alone, workers, tmp_path):
    pair = workers(tmp_path, {"train.devices": 2})
    chief, other = (process.communicate(timeout=300)[0] for process in pair)
    assert [process.returncode for process in pair] == [0, 0], chief + other
    assert "Saved in" in chief and "Saved in" not in other
    assert_matches(tmp_path, alone)


# TensorFlow refuses to join a cluster once it has started. The GPUs and the strategy are stand-ins.
WITH_GPUS = """
from unittest import mock
import tensorflow as tf
from tensorflow.python.eager import context
from frcnn.training.cluster import Cluster

def join(*_):
    assert not context.context()._initialized
    return mock.Mock(num_replicas_in_sync=4)

with (
    mock.patch.object(tf.config, "list_physical_devices", lambda kind: ["a", "b", "c"]),
    mock.patch.object(tf.config, "set_visible_devices") as visible,
    mock.patch.object(tf.distribute, "MultiWorkerMirroredStrategy", join),
):
    assert Cluster(2).replicas == 4
visible.assert_called_once_with(["a", "b"], "GPU")
"""


@pytest.mark.slow
def test_a_worker_with_several_gpus_joins_the_others_before_tensorflow_starts():
    cluster = {"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}, "task": {"type": "worker", "index": 0}}
    environment = os.environ | {"TF_CONFIG": json.dumps(cluster)}
    subprocess.run([sys.executable, "-c", WITH_GPUS], env=environment, check=True)

import os
import re
import subprocess

import numpy as np

from frcnn.machine import requirements
from small_runs import FRCNN, frcnn


def test_shows_versions_devices_and_back_ends():
    status, output, _ = frcnn("doctor")
    assert status == 0
    for line in (rf"numpy +{np.__version__}", r"CPU +\S+, \d+ cores", "auto +cpu", "cpu +usable: .*portable"):
        assert re.search(line, output), output
    assert re.search("cuda +(usable on|.*unusable: .*nvcc)", output), output


def test_a_package_of_the_wrong_version_is_named(monkeypatch):
    real = requirements.version
    monkeypatch.setattr(requirements, "version", lambda name: "2.6.0" if name == "numpy" else real(name))
    ended = frcnn("doctor")
    assert ended.status == 2 and "numpy is 2.6.0, and should be <2.6" in ended.err


def test_a_tensorflow_that_does_not_start_is_named_by_every_command(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise AttributeError('numpy has no such thing')")
    for command in (["doctor"], ["train", "--out", tmp_path / "run"]):
        ended = subprocess.run(
            [*FRCNN, *command], env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
        )
        assert ended.returncode == 2 and "Traceback" not in ended.stderr
        assert "TensorFlow does not start:\n  AttributeError: numpy has no such thing" in ended.stderr

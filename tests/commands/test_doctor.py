import re

import numpy as np
from click.testing import CliRunner

from frcnn.commands import doctor


def report():
    result = CliRunner().invoke(doctor.command)
    assert result.exit_code == 0, result.output
    return result.output


def test_shows_versions_devices_and_back_ends():
    output = report()
    for line in (rf"numpy +{np.__version__}", r"CPU +\S+, \d+ cores", "auto +cpu", "cpu +usable: .*portable"):
        assert re.search(line, output), output
    assert re.search("cuda +(usable on|.*unusable: .*nvcc)", output), output
    assert "does not start" not in output


def test_reports_a_broken_install(monkeypatch):
    def fail():
        raise ImportError("a library is missing")

    monkeypatch.setattr(doctor, "start_tensorflow", fail)
    monkeypatch.setattr(doctor, "why_unusable", lambda name: f"{name} was not built")
    output = report()
    assert "TensorFlow does not start: a library is missing" in output
    assert re.search("auto +numpy", output)
    assert "cpu was not built" in output

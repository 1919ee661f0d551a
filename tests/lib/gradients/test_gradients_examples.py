"""The examples about gradients run, and print what theory says."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from gradient_modes import every_mode

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"


@pytest.fixture
def printed(capsys):
    def run(name):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_fit_through_numpy(printed):
    assert printed("fit_through_numpy") == [
        "no rule: w = 0.50, b = 2.00, rejected",
        "upstream: w = 1.50, b = 2.00, accepted",
        "the input: w = 0.00, b = 2.00, rejected",
    ]


@every_mode
def test_eigenvalue(run):
    connectivity = runpy.run_path(str(EXAMPLES / "eigenvalue.py"))["connectivity"]
    value, (gradient,) = run(lambda weights: connectivity(weights)[0], np.ones(3))
    # A path's eigenvectors are cosines, and an edge's gradient is the squared difference across it.
    vector = np.cos(np.pi * (np.arange(4) + 0.5) / 4) / np.sqrt(2)
    assert value == pytest.approx(2 - np.sqrt(2))
    np.testing.assert_allclose(gradient, np.diff(vector) ** 2)


def test_surrogate(printed):
    assert printed("surrogate") == [
        "surrogate: [0. 1. 1.] with gradient 1.0 at 0",
        "the trick: [ 0.  0. nan]",
    ]


def test_binarizer(printed):
    through, stopped = ([float(x) for x in re.findall(r"[\d.]+", line)] for line in printed("binarizer"))
    assert through[0] < 10 and through[1] > 3
    assert stopped[0] > 40 and stopped[1] == 0


def test_log1pexp(printed):
    plain, custom, twice = printed("log1pexp")
    assert (plain, custom) == ("autodiff: gradient nan", "custom: value 100.0 and gradient 1.0")
    assert "decorated with custom_gradient twice" in twice


def test_override_v1(printed):
    assert printed("override_v1") == ["py_func: [2. 6.]", "clipped: [2. 5.]"]


def test_explain(printed):
    starts = [
        "a: live, norm 3",
        f"    another path is blocked by PyFunc at {EXAMPLES / 'explain.py'}:12",
        "b: missing",
        "    blocked by PyFunc",
        "c: zero; a false zero",
        "    blocked by EagerPyFunc",
        "d: zero; a gradient arrives",
        "e: missing; the loss does not depend on it",
    ]
    assert [line[: len(start)] for line, start in zip(printed("explain"), starts, strict=True)] == starts


def test_proposal_rule(printed):
    assert printed("proposal_rule") == [
        "stop: None",
        "exact: [20.  0. 10.  0.]",
        "straight_through: [20. 40. 10. 20.]",
        "shift_only: [20.  0.  0.  0.]",
    ]

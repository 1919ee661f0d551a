"""Every released format of the run folder still opens whole. Never regenerate these folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from frcnn.runs.checkpoints import read_last
from frcnn.runs.folder import FORMAT
from frcnn.runs.log import read_log
from small_runs import frcnn

FOLDER = Path(__file__).parents[1] / "released_runs"


@pytest.fixture(params=range(1, FORMAT + 1))
def released(request, tmp_path):
    return shutil.copytree(FOLDER / f"format{request.param}", tmp_path / "run")


def test_it_finds_the_detections_that_it_saved(released):
    assert frcnn("evaluate", released, "--data", FOLDER / "data").status == 0
    now, then = (
        json.loads((path / "detections.json").read_text())
        for path in (released / "evaluations/val", released)
    )
    assert len(then) > 0 and [row["category_id"] for row in now] == [row["category_id"] for row in then]
    np.testing.assert_allclose([row["bbox"] for row in now], [row["bbox"] for row in then], atol=0.01)
    np.testing.assert_allclose([row["score"] for row in now], [row["score"] for row in then], atol=1e-4)


def test_it_resumes_to_where_it_ended(released):
    """Only to rounding, since another processor wrote it."""
    last, log = read_last(released), read_log(released)
    (released / f"checkpoints/step-{last.step:07d}.npz").unlink()
    ended = frcnn("train", released / "config.yaml", "--data", FOLDER / "data", "--out", released)
    assert ended.status == 0 and "Resuming from step" in ended.out
    assert [line["loss"] for line in read_log(released)] == pytest.approx(
        [line["loss"] for line in log], rel=1e-3
    )
    for again, saved in zip(read_last(released)[1:], last[1:], strict=True):
        assert again.keys() == saved.keys()
        for name, value in saved.items():
            np.testing.assert_allclose(again[name], value, rtol=1e-2, atol=1e-4, err_msg=name)

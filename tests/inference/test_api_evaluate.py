"""frcnn.evaluate, as a program calls it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from frcnn import InputError, evaluate
from frcnn.machine.signals import deferred_signals
from frcnn.runs.checkpoints import Checkpoint, Checkpoints


def test_evaluating_in_a_thread_and_again_gives_the_runs_own_metrics(trained_run, tmp_path):
    with ThreadPoolExecutor() as pool:
        metrics = pool.submit(evaluate, str(trained_run), checkpoint=300, out=tmp_path).result()
    assert metrics == json.loads((trained_run / "metrics.json").read_text())
    fewer = evaluate(trained_run, out=str(tmp_path), settings={"test.max_detections": 1})
    assert fewer["detections"] <= fewer["images"] < metrics["detections"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"test.min_scor": 0.1}}, "The nearest is test.min_score"),
        ({"checkpoint": "first"}, "the number of a step"),
        ({"annotations": "a.json"}, "either a RUN"),
        ({"run": None, "annotations": "absent.json", "detections": "b.json"}, "absent.json"),
    ],
)
def test_mistakes_raise_input_error(trained_run, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"run": trained_run, "out": tmp_path} | arguments)


def test_a_step_names_a_checkpoint(tmp_path):
    for step in (10, 20, 30):
        Checkpoints(tmp_path).save(Checkpoint(step, {"w": np.array(step)}, {}), keep=2)
    Checkpoints(tmp_path).save_if_best(5, {"w": np.array(5)}, 0.5)
    assert [Checkpoints(tmp_path).weights(which)["w"] for which in (20, "0000030", 5)] == [20, 30, 5]
    with pytest.raises(InputError, match=r"no checkpoint of step 10\. It has: 5, 20, 30"):
        Checkpoints(tmp_path).weights(10)


def test_signals_are_left_to_the_main_thread():
    def work():
        with deferred_signals() as signals:
            return signals

    with ThreadPoolExecutor() as pool:
        assert pool.submit(work).result() == []


@pytest.mark.slow
def test_the_jobs_are_imported_without_tensorflow():
    code = "import sys; from frcnn import ablate, evaluate; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

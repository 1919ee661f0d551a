"""A study on other machines: through an executor, on Slurm, and with the cores that it was given."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import one_node_slurm
from frcnn import InputError, Run, TrainingError, ablate
from frcnn.ablation import launch, report
from frcnn.ablation.devices import share_of_machine
from frcnn.machine import hardware
from frcnn.runs.folder import RunFolder
from small_runs import FRCNN, LOOK_ALIKES, set_flags
from study_folders import make_up_study

CHAIN = {
    "recipe": "demo",
    "settings": {"train.steps": 4},
    "seeds": [0],
    "arms": {"fork": {"train.init_from": "arm:trunk"}, "trunk": {}},
}


def test_threads_follow_the_fewest_cores_that_anything_allows(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(24))
    monkeypatch.setattr(hardware, "_CPU_QUOTA", tmp_path / "cpu.max")
    for name in ("SLURM_CPUS_PER_TASK", *hardware.THREAD_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "cpu.max").write_text("max 100000")
    assert hardware.cores() == 24
    (tmp_path / "cpu.max").write_text("1150000 100000")
    assert hardware.cores() == 12
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert set(share_of_machine(2, []).values()) == {"4"}


@pytest.fixture
def begun(scenes, tmp_path, monkeypatch):
    """Of two seeds, the first has one arm from another kind of machine. No trainer gets any further."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "WORKER", (sys.executable, "-S", "-c", "raise SystemExit('started')"))
    monkeypatch.setattr(report, "save_figure", lambda *_: None)
    settings = {"data.root": str(scenes), "data.split_by": "file"}
    Path("s.yaml").write_text(
        json.dumps({"recipe": "demo", "settings": settings, "seeds": [0, 1], "arms": {"a": {}, "b": {}}})
    )
    make_up_study("s.yaml", Path("out"), {"a": [0.5]}, hardware="Abacus")


def test_a_seed_is_not_finished_on_another_kind_of_machine(begun):
    with pytest.raises(
        TrainingError, match=r"b/seed0 was not trained, since .*a/seed0 was on Abacus"
    ) as caught:
        ablate("s.yaml", out="out")
    assert str(caught.value).count("started") == 2
    with pytest.raises(TrainingError, match=r"b/seed0/output\.txt, status 1: started"):
        ablate("s.yaml", out="out", pool_machines=True)
    make_up_study("s.yaml", Path("out"), {"b": [0.5]}, hardware="Slide rule")
    ablate("s.yaml", out="out", report_only=True)
    assert "seed 0: Abacus and Slide rule" in Path("out/report.md").read_text()


def test_an_executor_gets_a_task_for_each_seed_and_a_lost_one_costs_no_other(begun):
    class Flaky(ThreadPoolExecutor):
        tasks = 0

        def submit(self, task):
            self.tasks += 1
            return super().submit(task if self.tasks == 2 else lambda: 1 / 0)

    with Flaky() as executor, pytest.raises(TrainingError, match="seed 0: ZeroDivisionError") as caught:
        ablate("s.yaml", out="out", executor=executor)
    assert re.findall(r"(\w/seed\d)/output", str(caught.value)) == ["a/seed1", "b/seed1"]
    assert executor.tasks == 2 and Path("out/report.md").exists()


@pytest.mark.parametrize(
    ("options", "out", "said"),
    [
        ({"comment": "a\nrm b"}, "out", "one line"),
        ({"a b": 1}, "out", "long option"),
        ({}, "50%j", "misread"),
    ],
)
def test_text_stays_text_in_a_job_script(begun, options, out, said):
    with pytest.raises(InputError, match=said):
        ablate("s.yaml", out=out, slurm=options)


def check_chain(out, steps):
    trunk, fork = (Run(out / "runs" / arm / "seed0") for arm in ("trunk", "fork"))
    assert trunk.status == fork.status == "finished" and trunk.starts[-1]["time"] < fork.starts[0]["time"]
    assert [line["step"] for line in trunk.log()] == list(range(1, steps + 1))
    assert "have not ended" not in (out / "report.md").read_text()
    return trunk


@pytest.mark.slow
def test_a_chain_of_arms_on_dask(scenes, tmp_path):
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        ablate(CHAIN, out=tmp_path, data=scenes, settings=LOOK_ALIKES, executor=client.get_executor())
    assert check_chain(tmp_path, 4).starts[0]["hardware"] == hardware.machine_kind()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
@pytest.mark.skipif(not one_node_slurm.can_start(), reason="needs root, and Debian's slurm-wlm")
def test_a_study_on_slurm_outlives_a_pre_emption_a_time_limit_and_its_command(scenes, tmp_path_factory):
    top = tmp_path_factory.mktemp("slurm")
    study, out = CHAIN | {"settings": {"train.steps": 40, "train.callbacks": ["held:Held"]}}, top / "my $tudy"
    (top / "s.yaml").write_text(json.dumps(study))
    (top / "slow").touch()
    (top / "held.py").write_text(
        "import frcnn, os, time\n"
        "class Held(frcnn.Callback):\n"
        "    def on_step(self, state):\n"
        "        time.sleep(os.path.exists('slow'))\n"
    )
    trunk = RunFolder(out / "runs/trunk/seed0")
    with one_node_slurm.one_node_slurm(top / "node") as inside:

        def slurm(*command):
            return subprocess.run([*inside, *command], capture_output=True, text=True, cwd=top).stdout

        def start_again():
            """Slurm would hold a requeued job back for a while."""
            wait_for(lambda: "PD" in slurm("squeue", "-ho", "%t", "-p", "usual"))
            slurm("scontrol", "update", "JobId=1", "StartTime=now")

        flags = [
            "--data",
            scenes,
            "--out",
            out,
            *set_flags(LOOK_ALIKES),
            "--slurm",
            "--sbatch",
            "cpus-per-task=1",
        ]
        command = [*inside, *FRCNN, "ablate", "s.yaml", *flags, "--sbatch", "comment=$(touch ran) it"]
        with subprocess.Popen(command, cwd=top) as first:
            wait_for(trunk.last_logged_step)
            first.kill()
        assert slurm("squeue", "-ho", "%k") == "$(touch ran) it\n"
        with (
            subprocess.Popen(command, cwd=top, stdout=subprocess.PIPE, text=True) as second,
            ExitStack() as stack,
        ):
            stack.callback(second.kill)
            slurm("srun", "--partition", "urgent", "--cpus-per-task", "2", "true")
            pre_empted_at = trunk.last_logged_step()
            start_again()
            wait_for(lambda: trunk.last_logged_step() > pre_empted_at)
            slurm("scancel", "--batch", "--signal", "USR2", "1")  # as shortly before the time limit
            start_again()
            (top / "slow").unlink()
            assert "in the queue already" in second.communicate(timeout=150)[0] and second.returncode == 0
    starts = check_chain(out, 40).starts
    assert 0 < starts[1]["step"] == pre_empted_at < starts[2]["step"] and starts[0]["threads"] == 1
    assert "Saved in" in next(out.glob("slurm/*.out")).read_text() and not (top / "ran").exists()

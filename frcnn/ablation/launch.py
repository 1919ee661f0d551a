"""Training a study's runs, each in a process of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from frcnn.ablation.results import SHARED_MARK, status_of
from frcnn.ablation.study import Trial
from frcnn.config import to_yaml
from frcnn.errors import StoppedError
from frcnn.signals import deferred_signals


def run_trials(trials: Sequence[Trial], out: Path, jobs: int) -> list[str]:
    """Train those that have not ended, `jobs` at a time. Returns a message for each that failed."""
    waiting = [trial for trial in trials if status_of(trial.folder(out)) == "incomplete"]
    running: dict[subprocess.Popen, Trial] = {}
    failures = []
    with deferred_signals() as signals:
        while (waiting or running) and not signals:
            if waiting and len(running) < jobs:
                trial = waiting.pop(0)
                running[_start(trial, out, jobs)] = trial
            time.sleep(0.05)
            for process in [process for process in running if process.poll() is not None]:
                folder = running.pop(process).folder(out)
                status = status_of(folder)
                if status == "incomplete":
                    status, said = "failed", (folder / "output.txt").read_text(errors="replace").splitlines()
                    failures.append(
                        f"{folder / 'output.txt'}, status {process.returncode}: {''.join(said[-1:])}"
                    )
                print(f"{folder}: {status}. {len(waiting) + len(running)} to go", flush=True)
        for process in running:
            process.send_signal(signal.SIGTERM)
        for process in running:
            process.wait()
    if signals:
        raise StoppedError("Stopped. The same command resumes the study", signals[0])
    return failures


def _start(trial: Trial, out: Path, jobs: int) -> subprocess.Popen:
    folder = trial.folder(out)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "recipe.yaml").write_bytes(to_yaml(trial.config).encode())
    # The trainer must find the very modules that the caller would: its own rules and methods, and frcnn.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(p).absolute()) for p in sys.path)}
    if jobs > 1:
        (folder / SHARED_MARK).touch()
        threads = str(max((os.cpu_count() or 1) // jobs, 1))
        environment = {"TF_NUM_INTRAOP_THREADS": threads, "TF_NUM_INTEROP_THREADS": threads} | environment
    command = [
        sys.executable,
        "-P",
        "-m",
        "frcnn",
        "train",
        str(folder / "recipe.yaml"),
        "--out",
        str(folder),
    ]
    with (folder / "output.txt").open("ab") as output:
        # In a group of its own, so that Ctrl-C reaches it once, through us.
        return subprocess.Popen(command, env=environment, stdout=output, stderr=output, process_group=0)

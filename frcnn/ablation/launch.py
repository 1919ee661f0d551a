"""Doing a study's runs, each in a process of its own."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from frcnn.ablation.devices import least_busy, share_of_machine
from frcnn.ablation.handover import Handover
from frcnn.ablation.machines import other_kind
from frcnn.ablation.progress import Progress
from frcnn.ablation.results import due_evaluations, status_of
from frcnn.ablation.trials import Trial
from frcnn.errors import StoppedError
from frcnn.machine.hardware import machine_kind, visible_gpus
from frcnn.machine.signals import deferred_signals
from frcnn.runs.folder import RunFolder
from frcnn.runs.job import Permissions
from frcnn.settings.data import LOCATION_FIELDS

WORKER = (sys.executable, "-P", "-m", "frcnn.commands.trial")


class Ended(NamedTuple):
    trial: Trial
    failure: str | None  # where to look, and the last thing that it said


class Launch(NamedTuple):
    """How runs are started, here or on another machine."""

    jobs: int  # at a time
    pool_machines: bool
    folder: str  # the caller's working folder
    modules: str  # and its import path: a trainer must find the very modules that the caller would
    handovers: Mapping[str, Handover] = {}  # by arm
    steps: Mapping[str, int] = {}  # of each arm whose settings give its length in epochs
    allowed: Permissions = Permissions()

    @classmethod
    def as_here(cls, jobs: int = 1, pool_machines: bool = False) -> "Launch":
        modules = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        return cls(jobs, pool_machines, str(Path.cwd()), modules)


class _Running(NamedTuple):
    trial: Trial
    gpus: list[str]


def run_trials(trials: Sequence[Trial], out: Path, launch: Launch) -> Generator[Ended, None, None]:
    """Yields each as it ends. Closing the generator stops those that are running."""
    if not trials:
        return
    jobs, kind = launch.jobs, machine_kind()
    waiting, gpus = list(trials), visible_gpus() if jobs > 1 else []
    running: dict[subprocess.Popen, _Running] = {}
    with deferred_signals() as signals, closing(Progress(trials, out, launch.steps)) as progress:
        try:
            while (waiting or running) and not signals:
                trial = (
                    next((each for each in waiting if not _awaited(each, out)), None)
                    if len(running) < jobs
                    else None
                )
                if trial and not launch.pool_machines and (refusal := other_kind(trial, out, kind)):
                    waiting.remove(trial)
                    progress.ended(trial, "refused", (each.trial for each in running.values()))
                    yield Ended(trial, refusal)
                elif trial:
                    waiting.remove(trial)
                    in_use = [gpu for each in running.values() for gpu in each.gpus]
                    own = least_busy(gpus, in_use, trial.config.train.devices)
                    running[_start(trial, out, launch, own)] = _Running(trial, own)
                elif not running:
                    trial = waiting.pop(0)
                    needed = _awaited(trial, out)[0]
                    progress.ended(trial, "failed", ())
                    yield Ended(trial, f"{trial.folder(out)} needs {needed}, which is {needed.status}")
                time.sleep(0.05)
                progress.show(each.trial for each in running.values())
                for process in [process for process in running if process.poll() is not None]:
                    trial = running.pop(process).trial
                    process.communicate()  # closes the pipe
                    if process.returncode == 0 and _was_put_off(trial, out):
                        waiting.append(trial)
                        continue
                    failure = _failure(process, trial, out)
                    status = "failed" if failure else status_of(trial, out)
                    progress.ended(trial, status, (each.trial for each in running.values()))
                    yield Ended(trial, failure)
        finally:
            _stop(list(running))
    if signals:
        raise StoppedError("Stopped. The same command resumes the study", signals[0])


def _awaited(trial: Trial, out: Path) -> list[RunFolder]:
    """The runs of other arms that it needs for its training or, once it is trained, for its evaluations."""
    if trial.folder(out).status != "finished":
        return trial.unfinished(trial.links, out)
    return [run for each in due_evaluations(trial, out) for run in trial.unfinished(each.links, out)]


def _was_put_off(trial: Trial, out: Path) -> bool:
    """Whether an evaluation had to wait for another arm."""
    return trial.folder(out).status == "finished" and any(each.links for each in due_evaluations(trial, out))


def _start(trial: Trial, out: Path, launch: Launch, gpus: list[str]) -> subprocess.Popen:
    folder = trial.folder(out)
    environment = os.environ | {"PYTHONPATH": launch.modules}
    if launch.jobs > 1:
        environment |= share_of_machine(launch.jobs, gpus)
    evaluations = [
        {
            "name": each.name,
            "split": each.split,
            "checkpoint": each.checkpoint,
            "out": str(trial.evaluation(out, each.name).path),
            # The data may have moved since the run was trained.
            "settings": each.changes
            | {f"data.{key}": getattr(each.config.data, key) for key in LOCATION_FIELDS},
        }
        for each in due_evaluations(trial, out)
        if all(other.path == folder.path for other in trial.unfinished(each.links, out))
    ]
    with (
        folder.open_output(shares_its_machine=launch.jobs > 1) as output,
        tempfile.TemporaryFile() as task,
    ):
        # Never in the run's folder, where somebody else could leave a pickle for us to load.
        pickle.dump((trial.config, launch.handovers.get(trial.arm), launch.allowed), task)
        task.seek(0)
        # In a group of its own, so that Ctrl-C reaches it once, through us. Nothing is sent down the pipe:
        # the system closes it however this process ends, and the worker then stops.
        return subprocess.Popen(
            [*WORKER, str(folder), json.dumps(evaluations, default=str), str(task.fileno())],
            pass_fds=[task.fileno()],
            cwd=launch.folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            process_group=0,
        )


def _failure(process: subprocess.Popen, trial: Trial, out: Path) -> str | None:
    if status_of(trial, out) != "incomplete":
        return None
    output = trial.folder(out).output_file
    said = output.read_text(errors="replace").splitlines()
    return f"{output}, status {process.returncode}: {''.join(said[-1:])}"


def _stop(processes: list[subprocess.Popen]) -> None:
    """Each saves its step first, unless a second Ctrl-C ends the wait."""
    try:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()
            process.communicate()

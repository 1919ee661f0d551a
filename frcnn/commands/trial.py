"""The process that a study starts for each run: `python -m frcnn.commands.trial RUN EVALUATIONS TASK`.

TASK is the descriptor of an open file, with the run's settings and what the study has prepared for it.
"""

import json
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from frcnn.ablation.handover import Handover
from frcnn.data.manifest import load_manifest
from frcnn.errors import InputError, TrainingError, input_errors
from frcnn.inference.evaluate import evaluate_split
from frcnn.inference.load import NETWORK
from frcnn.machine.runtime import configure_process
from frcnn.prepare.datasets import load_for_scoring, manifest_for
from frcnn.prepare.prepare import completed
from frcnn.runs.folder import RunFolder
from frcnn.runs.job import Job, Permissions
from frcnn.runs.run import Run
from frcnn.settings.config import Config
from frcnn.training.train import refuse_to_listen, train_job

GRACE = 60  # seconds in which to finish a step and save it


def main(
    folder: RunFolder,
    evaluations: list[dict[str, Any]],
    config: Config,
    handover: Handover,
    allowed: Permissions,
) -> None:
    """Train the run if it has not finished, and then make its `evaluations`."""
    threading.Thread(target=_stop_with_the_study, daemon=True).start()
    configure_process()
    try:
        with input_errors():
            if folder.status != "finished":
                refuse_to_listen(trust_network=False)
                file, code = handover[None]
                run = Run(folder) if folder.has_begun else None
                manifest = load_manifest(file) if file else manifest_for(config, run)
                train_job(completed(Job(config, manifest, code)), folder, allowed)
            with folder.locked():
                for asked in evaluations:
                    _evaluate(Run(folder), asked, handover, allowed)
    except (InputError, TrainingError) as error:
        sys.exit(f"Error: {error}")


def _evaluate(run: Run, asked: dict[str, Any], handover: Handover, allowed: Permissions) -> None:
    """Evaluate a run with the study's copy of the code, which the study has compared with the run's."""
    (file, code), out = handover[asked.pop("name")], Path(asked.pop("out"))
    named = {key: paths[0] for key, paths in run.settings.custom_code.items() if key in NETWORK}
    run = run.changed(named | asked["settings"])
    split = load_manifest(file).val if file else load_for_scoring(run, asked["split"])
    evaluate_split(run, split, asked, out, code, allowed.trust_code)


def _stop_with_the_study() -> None:
    """The study holds the other end of standard input, which closes even if the study is killed outright."""
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    with os.fdopen(int(sys.argv[3]), "rb") as task:
        settings, prepared, permissions = pickle.load(task)
    main(RunFolder(sys.argv[1]), json.loads(sys.argv[2]), settings, prepared, permissions)

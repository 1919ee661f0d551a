"""The process that a study starts for each run: `python -m frcnn.commands.trial RUN EVALUATIONS`."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from frcnn.ablation.results import training_status
from frcnn.commands import train
from frcnn.errors import InputError, TrainingError, input_errors
from frcnn.inference.evaluate import evaluate
from frcnn.machine.runtime import start_tensorflow
from frcnn.runs.checkpoints import last_step, read_weights
from frcnn.runs.folder import locked

GRACE = 60  # seconds in which to finish a step and save it


def main(run: Path, evaluations: list[dict[str, Any]]) -> None:
    """Train the run if it has not finished. Each of `evaluations` holds arguments of `frcnn.evaluate`."""
    threading.Thread(target=_stop_with_the_study, daemon=True).start()
    start_tensorflow()
    try:
        with input_errors():
            if training_status(run) != "finished":
                train.command.main([str(run / "recipe.yaml"), "--out", str(run)], standalone_mode=False)
            with locked(run):
                for arguments in evaluations:
                    if arguments["checkpoint"] == "last":  # if damaged, an older one must not stand in for it
                        read_weights(run, last_step(run) or "last")
                    evaluate(run, **arguments)
    except (InputError, TrainingError) as error:
        sys.exit(f"Error: {error}")


def _stop_with_the_study() -> None:
    """The study holds the other end of standard input, which closes even if the study is killed outright."""
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))

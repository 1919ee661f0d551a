"""The process that a study starts for each run: `python -m frcnn.commands.trial RUN EVALUATIONS CODE`.

CODE is the descriptor of an open file, with any code from the study's notebook or script.
"""

import json
import os
import signal
import sys
import threading
import time
from typing import Any

from frcnn.commands import train
from frcnn.custom_code import main_module
from frcnn.errors import InputError, TrainingError, input_errors
from frcnn.inference.evaluate import evaluate
from frcnn.inference.load import NETWORK
from frcnn.machine.runtime import configure_process, start_tensorflow
from frcnn.runs.folder import RunFolder
from frcnn.runs.run import Run

GRACE = 60  # seconds in which to finish a step and save it


def main(folder: RunFolder, evaluations: list[dict[str, Any]], main_code: bytes) -> None:
    """Train the run if it has not finished. Each of `evaluations` holds arguments of `frcnn.evaluate`."""
    threading.Thread(target=_stop_with_the_study, daemon=True).start()
    configure_process()
    try:
        with input_errors():
            if main_code:
                start_tensorflow()
                main_module.unpack(main_code)
            if folder.status != "finished":
                train.command.main([str(folder.recipe_file), "--out", str(folder)], standalone_mode=False)
            with folder.locked():
                # The study names this code, and has compared it with the run's.
                run = Run(folder)
                named = {key: paths[0] for key, paths in run.settings.custom_code.items() if key in NETWORK}
                for arguments in evaluations:
                    evaluate(run.changed(named), **arguments)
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
    with os.fdopen(int(sys.argv[3]), "rb") as file:
        code = file.read()
    main(RunFolder(sys.argv[1]), json.loads(sys.argv[2]), code)

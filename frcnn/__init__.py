"""Faster R-CNN on TensorFlow and Keras.

The names in `__all__`, here and in `frcnn.method`, the command line and the settings are public.
"""

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from frcnn.detections import Detections, Proposed
from frcnn.errors import InputError, TrainingError, input_errors

if TYPE_CHECKING:
    from frcnn.ablation.ablate import ablate
    from frcnn.inference.evaluate import evaluate
    from frcnn.inference.predictor import Predictor
    from frcnn.method import Method
    from frcnn.training.callbacks import Callback
    from frcnn.training.train import train

__all__ = [
    "Callback",
    "Detections",
    "InputError",
    "Method",
    "Proposed",
    "TrainingError",
    "ablate",
    "evaluate",
    "load",
    "train",
]

# The module of each name that is imported at its first use, so that `import frcnn` is quick.
_LAZY = {
    "Callback": "frcnn.training.callbacks",
    "Method": "frcnn.method",
    "ablate": "frcnn.ablation.ablate",
    "evaluate": "frcnn.inference.evaluate",
    "train": "frcnn.training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'frcnn' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


def load(run: str | PathLike[str], checkpoint: str | int = "last") -> "Predictor":
    """Open a run folder for `.detect` and `.propose`, with its "last" or its "best" weights, or a step's."""
    from frcnn.runs.folder import open_run

    with input_errors():
        opened = open_run(Path(run))
        from frcnn.inference.predictor import load_predictor  # only now is TensorFlow needed

        return load_predictor(opened, str(checkpoint))

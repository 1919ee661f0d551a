"""Faster R-CNN on TensorFlow and Keras.

The names in `__all__`, the command line and the settings are public. The submodules are not.
"""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from frcnn.detections import Detections
from frcnn.errors import InputError

if TYPE_CHECKING:
    from frcnn.inference.predictor import Predictor

__all__ = ["Detections", "InputError", "load"]


def load(run: str | PathLike[str], checkpoint: str = "last") -> "Predictor":
    """Open a run folder for `.detect(rgb_image)`, with its "last" or its "best" weights."""
    from frcnn.runs.folder import open_run

    opened = open_run(Path(run))
    from frcnn.inference.predictor import load_predictor  # only now is TensorFlow needed

    return load_predictor(opened, checkpoint)

"""Code of one's own that watches a training run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.settings.config import Config


@dataclass
class State:
    """What a callback is shown. The same object serves a whole run."""

    step: int  # how many steps are finished
    log: dict[str, Any]  # the line that is about to be written. A number that is added to it is logged too.
    out: Path  # the run's folder
    settings: Config  # the run's
    detector: Any  # as from `frcnn.load`, on the weights as they now are
    weights: Callable[[], dict[str, np.ndarray]]  # gives a copy of each, by name
    stop_requested: bool = False  # set by `stop`
    metrics: dict[str, Any] | None = None  # the final ones, in `on_end`

    def stop(self) -> None:
        """End the run after this step. It is then saved and evaluated, and counts as finished."""
        self.stop_requested = True


class Callback:
    """Watches a training run.

    Give instances to `frcnn.train`, or name a subclass in `train.callbacks`, with any options.

    With several workers, only the first calls them. Their own attributes are not saved in checkpoints.

    Examples:
        >>> class StopWhenLow(frcnn.Callback):
        ...     def on_step(self, state):
        ...         if state.log["loss"] < 0.1:
        ...             state.stop()
    """

    def on_start(self, state: State) -> None:
        """Called before the first step. In a resumed run, `state.step` is above 0."""

    def on_step(self, state: State) -> None:
        """Called after each update."""

    def on_validation(self, state: State) -> None:
        """Called after each evaluation that `train.evaluate_every` puts between steps.

        `state.log` has val_AP.
        """

    def on_end(self, state: State) -> None:
        """Once the run has been evaluated and saved. `state.metrics` has its scores."""

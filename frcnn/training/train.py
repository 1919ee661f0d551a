"""`frcnn.train`: from a recipe's name to a trained and evaluated run."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from frcnn.custom_code.errors import custom_code_errors
from frcnn.custom_code.import_paths import announce, import_callable
from frcnn.errors import InputError, input_errors
from frcnn.evaluation.report import Metrics
from frcnn.runs.data import load_for_training
from frcnn.runs.folder import is_run
from frcnn.settings.config import known_settings, load_config, other_data, with_absolute_paths
from frcnn.training.callbacks import Callback


def train(
    recipe: str | os.PathLike[str] = "demo",
    *,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Iterable[Callback] = (),
) -> Metrics:
    """Train a detector in the folder `out`, evaluate it, and return the metrics. Calling it again resumes.

    `recipe` is a YAML file or the name of a shipped one. `settings` changes it, by dotted key. Without
    `data`, the dataset is the recipe's own, or generated scenes.
    """
    recipe, root = os.fspath(recipe), os.fspath(data) if data else None
    with input_errors():
        of_a_run = Path(recipe).name == "config.yaml" and is_run(Path(recipe).parent)
        changes = known_settings(settings or {}, "settings") | ({"data.root": root} if root else {})
        config = with_absolute_paths(load_config(recipe, other_data(root) if of_a_run else (), changes))
        if of_a_run:
            announce(config.own_code, Path(recipe).parent)
        if recipe == "demo" and not config.data.generated:
            print("The demo recipe is a toy for 128-pixel images. For real data, try the recipe dinov2_cpu.")
        config, train_split, val_split = load_for_training(config, Path(out))
        for split in (train_split, val_split):
            boxes = sum(int((~example.crowd).sum()) for example in split.examples)
            size = f"{len(split.examples):,} images, {boxes:,} boxes, {len(split.classes)} classes"
            print(f"{split.name}: {size}", *split.notes, sep="\n")
        from frcnn.training.training_run import run_training  # only now is TensorFlow needed

        with custom_code_errors(config.own_code):
            watchers = [*map(_named_callback, config.train.callbacks), *callbacks]
            if strays := [watcher for watcher in watchers if not isinstance(watcher, Callback)]:
                raise InputError(f"callbacks takes instances of frcnn.Callback, not {strays[0]!r}")
            return run_training(config, train_split, val_split, Path(out), watchers)


def _named_callback(path: str) -> Callback:
    kind = import_callable(path, "train.callbacks")
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise InputError(f"train.callbacks: {path} is not a subclass of frcnn.Callback")
    return kind()

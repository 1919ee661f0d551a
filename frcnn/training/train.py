"""`frcnn.train`: from a recipe's name to a trained and evaluated run."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from frcnn.custom_code.errors import custom_code_errors
from frcnn.custom_code.import_paths import check_options, import_callable
from frcnn.errors import InputError, input_errors
from frcnn.evaluation.report import Metrics
from frcnn.machine.runtime import start_tensorflow
from frcnn.runs.continuation import settings_for
from frcnn.runs.data import load_for_training
from frcnn.runs.folder import RunFolder
from frcnn.runs.recipes import stated_settings
from frcnn.runs.run import Run
from frcnn.settings.config import known_settings, with_settings
from frcnn.settings.method import CallbackSettings
from frcnn.training.callbacks import Callback


def train(
    recipe: str | os.PathLike[str] = "demo",
    *,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Iterable[Callback] = (),
    trust_code: bool = False,
    trust_network: bool = False,
) -> Metrics:
    """Train a detector in the folder `out`, evaluate it, and return the metrics. Calling it again resumes.

    Args:
        recipe: A YAML file, or the name of a shipped one.
        data: The dataset's folder. Without it, the recipe's own, or generated scenes.
        settings: Changes to the recipe, by dotted key.
        trust_code: Import the recipe's custom code, although it is the config.yaml of somebody else's run.
        trust_network: Start as one of the workers that TF_CONFIG names.
    """
    if os.environ.get("TF_CONFIG") and not trust_network:
        raise InputError(
            "TF_CONFIG is set, so this process would listen on every network interface, and run whatever it "
            "is sent, with no password. If only machines that you trust can reach it, add --trust-network"
        )
    with input_errors():
        folder = RunFolder(out)
        run = Run(folder) if folder.has_begun else None
        stated = stated_settings(recipe, known_settings(settings or {}, "settings"), data, trust_code)
        config = settings_for(stated, run)
        if recipe == "demo" and not config.data.generated:
            print("The demo recipe is a toy for 128-pixel images. For real data, try the recipe dinov2_cpu.")

        dataset = load_for_training(config, run)
        steps = config.train.steps_for(len(dataset.train.examples))
        config = with_settings(config, {"data.bit_depth": dataset.train.bit_depth, "train.steps": steps})
        for split in (dataset.train, dataset.val):
            boxes = sum(int((~example.crowd).sum()) for example in split.examples)
            size = f"{len(split.examples):,} images, {boxes:,} boxes, {len(split.classes)} classes"
            print(f"{split.name}: {size}", *split.notes, sep="\n")

        start_tensorflow()
        from frcnn.training.training_run import run_training

        with custom_code_errors(config.custom_code):
            watchers = [*map(_named_callback, config.train.callbacks), *callbacks]
            if strays := [watcher for watcher in watchers if not isinstance(watcher, Callback)]:
                raise InputError(f"callbacks takes instances of frcnn.Callback, not {strays[0]!r}")
            return run_training(config, dataset, folder, watchers, trust_code)


def _named_callback(named: CallbackSettings) -> Callback:
    path = named.name
    kind = import_callable(path, "train.callbacks")
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise InputError(f"train.callbacks: {path} is not a subclass of frcnn.Callback")
    check_options(kind, named.options, "train.callbacks: the options")
    return kind(**named.options)

"""`frcnn.train`: from a recipe's name to a trained and evaluated run."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from frcnn.custom_code.errors import custom_code_errors
from frcnn.custom_code.import_paths import Importer, check_options
from frcnn.disk.outputs import check_writable
from frcnn.errors import InputError, input_errors
from frcnn.evaluation.report import Metrics
from frcnn.machine.runtime import start_tensorflow
from frcnn.prepare.fit import describe
from frcnn.prepare.prepare import Request, prepare
from frcnn.runs.folder import RunFolder
from frcnn.runs.job import Job, Permissions
from frcnn.runs.run import Run
from frcnn.settings.config import known_settings
from frcnn.settings.method import CodeSettings
from frcnn.training.callbacks import Callback


def train(
    recipe: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Iterable[Callback] = (),
    trust_code: bool = False,
    trust_network: bool = False,
    overwrite: bool = False,
    accept_changes: bool = False,
    eager: bool = False,
) -> Metrics:
    """Train a detector, evaluate it, and return the metrics. Calling it again resumes.

    TensorFlow keeps about 50 MB from each call until the process ends, and version 2.21 keeps the weights
    too. For many runs use `ablate`, which gives each a process of its own.

    Args:
        recipe: A YAML file, or the name of a shipped one. Without it, one that suits the data.
        out: The run's folder.
        data: The dataset's folder. Without it, the recipe's own, or generated scenes.
        settings: Changes to the recipe, by dotted key. A class or a function may stand in place of its name.
        callbacks: Instances of `Callback`.
        trust_code: Import the recipe's custom code, although it is the config.yaml of somebody else's run.
        trust_network: Start as one of the workers that TF_CONFIG names.
        overwrite: Delete any run in `out`, and begin again.
        accept_changes: Go on from the checkpoint although the custom code has been edited. That is recorded.
        eager: Run the hooks on real tensors, so that `print` and `breakpoint()` work in them. It is slower.

    Examples:
        >>> metrics = frcnn.train(data="pets", out="runs/pets", settings={"train.seed": 1})  # doctest: +SKIP
    """
    if overwrite and accept_changes:
        raise InputError("--overwrite begins again and --accept-changes goes on, so give only one of them")
    refuse_to_listen(trust_network)
    with input_errors():
        folder = RunFolder(out)
        if not os.environ.get("TF_CONFIG"):  # of several workers, only the chief writes
            check_writable(folder.path)
        request = Request(recipe, data, known_settings(settings or {}, "settings"), trust_code)
        job = prepare(request, Run(folder) if folder.has_begun and not overwrite else None)
        if recipe == "demo" and not job.settings.data.generated:
            print("The demo recipe is a toy for 128-pixel images. For real data, name no recipe.")
        return train_job(job, folder, Permissions(trust_code, overwrite, accept_changes, eager), callbacks)


def refuse_to_listen(trust_network: bool) -> None:
    if os.environ.get("TF_CONFIG") and not trust_network:
        raise InputError(
            "TF_CONFIG is set, so this process would listen on every network interface, and run whatever it "
            "is sent, with no password. If only machines that you trust can reach it, add --trust-network"
        )


def train_job(
    job: Job, folder: RunFolder, allowed: Permissions, callbacks: Iterable[Callback] = ()
) -> Metrics:
    """Train and evaluate what `prepare` gave."""
    for split in (job.manifest.train, job.manifest.val):
        boxes = sum(int((~example.crowd).sum()) for example in split.examples)
        size = f"{len(split.examples):,} images, {boxes:,} boxes, {len(split.classes)} classes"
        print(f"{split.name}: {size}", *split.notes, sep="\n")
    if job.decisions:
        print(describe(job.decisions))

    start_tensorflow()
    from frcnn.training.training_run import run_training

    with custom_code_errors(job.settings.custom_code):
        named = [_named_callback(each, job.code.import_callable) for each in job.settings.train.callbacks]
        watchers = [*named, *callbacks]
        if strays := [watcher for watcher in watchers if not isinstance(watcher, Callback)]:
            raise InputError(f"callbacks takes instances of frcnn.Callback, not {strays[0]!r}")
        return run_training(job, folder, watchers, allowed)


def _named_callback(named: CodeSettings, importer: Importer) -> Callback:
    kind = importer(named.name, "train.callbacks")
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise InputError(f"train.callbacks: {named.name} is not a subclass of frcnn.Callback")
    check_options(kind, named.options, "train.callbacks: the options")
    return kind(**named.options)

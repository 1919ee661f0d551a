"""All that comes before a run's first step, or before the step at which it resumes."""

import os
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf

from frcnn.batches.augment import Augmentation
from frcnn.errors import InputError
from frcnn.features.frozen import FrozenFeatures, frozen_features
from frcnn.inference.load import NETWORK, open_source
from frcnn.inference.predictor import Predictor
from frcnn.machine.hardware import cores, machine_kind
from frcnn.method.checks import check_method
from frcnn.method.create import create_method
from frcnn.method.objective import Objective
from frcnn.model.precision import chosen_precision
from frcnn.prepare.continuation import check_continuation, edits_since
from frcnn.runs.folder import EARLIER_CODE, RunFolder
from frcnn.runs.initial_weights import identity_at_hand, initial_weights, source_digest
from frcnn.runs.initialize import initialize
from frcnn.runs.inputs import Inputs
from frcnn.runs.job import Job, Permissions
from frcnn.runs.provenance import provenance
from frcnn.runs.run import Run
from frcnn.settings.config import Config, with_settings
from frcnn.settings.train import TrainSettings
from frcnn.training.agreement import agree
from frcnn.training.cluster import Cluster
from frcnn.training.step import Trainer
from proposal import resolve_backend


class Ready(NamedTuple):
    config: Config  # with nothing left open
    trainer: Trainer
    predictor: Predictor
    features: FrozenFeatures | None
    augmentation: Augmentation | None
    steps: range  # those that are yet to be taken, counted from 0


def set_up(job: Job, folder: RunFolder, cluster: Cluster, allowed: Permissions) -> Ready:
    """Load or restore the network, trace its graphs, and record the start. Nothing is written before that."""
    config = with_settings(job.settings, {"model.precision": chosen_precision(job.settings.model)})
    job, train, val = job._replace(settings=config), job.manifest.train, job.manifest.val
    run = Run(folder) if folder.has_begun and not allowed.overwrite else None
    if not folder.has_begun:
        folder.check_free()
    elif allowed.overwrite and folder.path.resolve() in [path.resolve() for path in config.builds_on]:
        raise InputError(f"--overwrite would delete {folder}, which this run builds on. Choose another --out")

    # What it is made from, by content.
    initial = None if run and run.checkpoints.steps() else initial_weights(config)
    weights = initial.identity if initial else identity_at_hand(config)
    inputs = Inputs(job.manifest.fingerprints, weights, config.model.precision, source_digest(config))
    edits = ""
    if run:
        check_continuation(run, config, inputs)
        edits = _accepted_edits(run, job, allowed)
        inputs = inputs if initial else replace(inputs, weights=run.inputs.weights)

    # The network and its weights.
    backend = (
        "graph" if config.proposals.implementation == "graph" else resolve_backend(config.proposals.backend)
    )
    method = create_method(config, len(train.classes), config.train.seed, importer=job.code.import_callable)
    method._source = open_source(config, allowed.trust_code)
    if method._source:
        method._source.check([train, val])
    checkpoint = run.checkpoints.to_resume() if run else None
    if checkpoint is None:
        step, notes = 0, initialize(method.detector, train.classes, config, initial)
    else:
        method.detector.restore(checkpoint.weights, folder.path)
        step, notes = checkpoint.step, [f"Resuming from step {checkpoint.step}"]
    features = frozen_features(method.detector, config.train, config.test.tile)
    if features and features.store:
        notes += [features.store.describe(), *_cache_advice(config.train)]

    augmentation = Augmentation(train, config, job.code.import_callable) if config.train.augment else None
    if augmentation:
        augmentation.check()

    # The graphs.
    specs = features.specs if features else ()
    trainer = Trainer(Objective(method), config.train, cluster, specs, allowed.eager)
    predictor = Predictor(method, train.classes, allowed.eager)
    if config.code_paths(NETWORK) and not allowed.eager:
        check_method(method, trainer.spec)
    if not allowed.eager:
        # While the update compiles. And a mistake in a method's detection must not wait for the last step.
        predictor._finding(specs).get_concrete_function()
    if checkpoint is not None:
        trainer.restore_optimizer(checkpoint)

    if cluster.workers > 1:
        agree(cluster, job, inputs, step, trainer.weights())
    if cluster.is_chief:
        kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        threads = int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or cores()
        start = provenance(
            step=step,
            nms_backend=backend,
            device=kind,
            replicas=cluster.replicas,
            threads=threads,
            hardware=machine_kind(),
        )
        if run and edits:
            run.code.save(folder.path / EARLIER_CODE / f"start{len(run.starts)}")
            start["accepted_changes"] = edits
            folder.evaluation().withdraw()
        if allowed.overwrite and folder.has_begun:
            folder.clear()
        Run.start(folder, job, inputs, start)
        title = f"{config.model.backbone} on {cluster.replicas} {kind}, NMS back end {backend}"
        print(f"{title}, gradient {config.gradient.rule}", *notes, sep="\n", flush=True)
    last_step = (run.ended_at if run else None) or config.train.length
    return Ready(config, trainer, predictor, features, augmentation, range(step, last_step))


def _accepted_edits(run: Run, job: Job, allowed: Permissions) -> str:
    """How the custom code differs from the run's, if the user has allowed that."""
    edits = edits_since(run, job.code)
    if edits and not allowed.accept_changes:
        going_on = f"go on from step {run.checkpoints.last_step()}"
        if run.status == "finished":
            going_on = "train no further, and score the same weights"
        raise InputError(
            f"The custom code has changed since {run} was trained:\n{edits}\n"
            f"Add --overwrite to train it again from the start, or --accept-changes to {going_on} "
            "with the new code. Or choose another --out"
        )
    return edits


def _cache_advice(train: TrainSettings) -> list[str]:
    sizes = len(range(train.short_side[0], train.short_side[1] + 1, 32 if train.stretch else 1))
    if train.augment:
        return ["An image whose pixels train.augment changes goes through the backbone each time"]
    if (train.crop and not train.tile) or sizes > 8:
        return ["With train.crop or a wide train.short_side, views seldom repeat, so it will not help"]
    return []

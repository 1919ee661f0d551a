"""All that comes before a run's first step, or before the step at which it resumes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf

from frcnn.custom_code.import_paths import import_callable
from frcnn.features.frozen import FrozenFeatures, frozen_features
from frcnn.inference.load import open_source
from frcnn.inference.predictor import Predictor
from frcnn.machine.hardware import cores, machine_kind
from frcnn.method.checks import check_method
from frcnn.method.create import create_method
from frcnn.method.objective import Objective
from frcnn.model.precision import chosen_precision
from frcnn.runs.continuation import check_continuation
from frcnn.runs.data import TrainingData
from frcnn.runs.first_weights import first_weights, identity_at_hand, source_digest
from frcnn.runs.folder import RunFolder
from frcnn.runs.initialize import initialize
from frcnn.runs.inputs import Inputs, code_digests
from frcnn.runs.provenance import provenance
from frcnn.runs.run import Run
from frcnn.settings.config import Config, with_settings
from frcnn.settings.fit import Decision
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
    step: int  # how many are already done


def set_up(
    config: Config,
    data: TrainingData,
    folder: RunFolder,
    cluster: Cluster,
    trust_code: bool,
    decisions: Sequence[Decision],
) -> Ready:
    """Nothing is written until all of it has loaded."""
    config = with_settings(config, {"model.precision": chosen_precision(config.model)})
    classes = data.train.classes
    run = Run(folder) if folder.has_begun else None
    if run is None:
        folder.check_free()

    # What it is made from, by content.
    first = None if folder.checkpoints.steps() else first_weights(config)
    weights = first.identity if first else identity_at_hand(config)
    inputs = Inputs(
        data.fingerprints, _imported_code(config), weights, config.model.precision, source_digest(config)
    )
    if run:
        check_continuation(run, config, inputs)
    if run and not first:
        inputs = replace(inputs, weights=run.inputs.weights)

    # The network and its weights.
    backend = (
        "graph" if config.proposals.implementation == "graph" else resolve_backend(config.proposals.backend)
    )
    method = create_method(config, len(classes), config.train.seed)
    method._source = open_source(config, trust_code)
    if method._source:
        method._source.check([data.train, data.val])
    checkpoint = folder.checkpoints.to_resume()
    if checkpoint is None:
        step, notes = 0, initialize(method.detector, classes, config, first)
    else:
        method.detector.restore(checkpoint.weights, folder.path)
        step, notes = checkpoint.step, [f"Resuming from step {checkpoint.step}"]
    features = frozen_features(method.detector, config.train, config.test.tile)
    if features and features.store:
        notes += [features.store.describe(), *_cache_advice(config.train)]

    # The graphs.
    trainer = Trainer(Objective(method), config.train, cluster, features.specs if features else ())
    if checkpoint is not None:
        trainer.restore_optimizer(checkpoint)
    predictor = Predictor(method, classes)
    if config.method.name:
        check_method(method, trainer.spec, cluster.replicas)
        predictor._find.get_concrete_function()  # a mistake in its detection must not wait for the last step

    if cluster.workers > 1:
        agree(cluster, config, inputs, step, trainer.weights())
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
        Run.start(folder, config, classes, inputs, data.trained, start, decisions)
        title = f"{config.model.backbone} on {cluster.replicas} {kind}, NMS back end {backend}"
        print(f"{title}, gradient {config.gradient.rule}", *notes, sep="\n", flush=True)
    return Ready(config, trainer, predictor, features, step)


def _imported_code(config: Config) -> dict[str, str]:
    """Imported first, so that the digests are of the code that will run."""
    for setting, paths in config.custom_code.items():
        for path in paths:
            import_callable(path, setting)
    return code_digests(config.custom_code)


def _cache_advice(train: TrainSettings) -> list[str]:
    sizes = len(range(train.short_side[0], train.short_side[1] + 1, 32 if train.stretch else 1))
    if (train.crop and not train.tile) or sizes > 8:
        return ["With train.crop or a wide train.short_side, views seldom repeat, so it will not help"]
    return []

"""A training run from start to end: set up or resume, train, then evaluate and draw."""

import zlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import tensorflow as tf

from frcnn.config import Config, flatten
from frcnn.data.records import Split
from frcnn.data.splits import fingerprint
from frcnn.errors import InputError, TrainingError
from frcnn.evaluation.report import evaluate, format_metrics
from frcnn.inference.predictor import Predictor
from frcnn.inference.split import save_detection_sheet
from frcnn.model.detector import Detector
from frcnn.runs.checkpoints import read_last
from frcnn.runs.curves import plot_curves
from frcnn.runs.folder import FREE_SETTINGS, check_continuation, locked, record_start
from frcnn.runs.log import read_log
from frcnn.runs.provenance import provenance
from frcnn.training.cluster import Cluster
from frcnn.training.initial import initialize
from frcnn.training.loop import Job, run_steps
from frcnn.training.losses import Losses
from frcnn.training.step import Trainer
from frcnn.training.validation import detect_together
from proposal._nms import resolve_backend

PLOTTED = (*Losses._fields, "proposal_iou", "proposal_size", "gradient_norm", "learning_rate")
PLOTTED_IF_LOGGED = ("carried_norm", "carried_ratio", "carried_cosine", "val_AP")


def train(config: Config, train_split: Split, val_split: Split, out: Path) -> None:
    if config.train.deterministic:
        tf.config.experimental.enable_op_determinism()
    cluster = Cluster(config.train.devices)
    try:
        with locked(out) if cluster.is_chief else nullcontext():
            job, step = _set_up(config, train_split, val_split, out, cluster)
            run_steps(job, step)
            _finish(job)
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise TrainingError(
            f"Lost contact with another worker ({error.error_code}). Start the job again, on any number of "
            "workers, to resume from the last checkpoint"
        ) from None


def _set_up(
    config: Config, train_split: Split, val_split: Split, out: Path, cluster: Cluster
) -> tuple[Job, int]:
    """The job, and how many of its steps are already done. Nothing is written until all of it has loaded."""
    data = {"train": fingerprint(train_split), "val": fingerprint(val_split)}
    check_continuation(out, config, data)
    backend = (
        resolve_backend(config.proposals.backend) if config.proposals.implementation == "py_func" else "graph"
    )
    detector = Detector(config.model, len(train_split.classes), config.train.seed)
    trainer = Trainer(detector, config, cluster)
    checkpoint = read_last(out)
    if checkpoint is None:
        step, notes = 0, initialize(detector, train_split, config)
    else:
        detector.restore(checkpoint.weights, out)
        trainer.restore_optimizer(checkpoint)
        step, notes = checkpoint.step, [f"Resuming from step {checkpoint.step}"]
    _check_workers_agree(cluster, config, data, step)
    if cluster.is_chief:
        kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        start = provenance(step=step, nms_backend=backend, device=kind, replicas=cluster.replicas)
        record_start(out, config, train_split.classes, data, start)
        title = f"{config.model.backbone} on {cluster.replicas} {kind}, NMS back end {backend}"
        print(f"{title}, gradient {config.gradient.rule}", *notes, sep="\n", flush=True)
    predictor = Predictor(detector, train_split.classes, config)
    return Job(config, out, cluster, trainer, predictor, train_split, val_split), step


def _check_workers_agree(cluster: Cluster, config: Config, data: dict[str, str], step: int) -> None:
    """Each worker has its own copy of the weights, so a difference here would never show later."""
    settings = {key: value for key, value in flatten(config).items() if key not in FREE_SETTINGS}
    shared = (settings, config.train.images_per_pass, config.train.evaluate_every)
    mine = {"settings": shared, "data": data, "checkpoints: --out must be one folder that all can read": step}
    theirs = cluster.gather(np.array([[zlib.crc32(repr(value).encode()) for value in mine.values()]]))
    for what, column in zip(mine, theirs.T, strict=True):
        if len(set(column)) > 1:
            raise InputError(f"The workers have different {what}")


def _finish(job: Job) -> None:
    outputs = detect_together(job.predictor, job.val_split, job.cluster)
    if not job.cluster.is_chief:
        return
    metrics = evaluate(job.val_split, outputs.detections, outputs.proposals, job.out)
    plot_curves(read_log(job.out), PLOTTED + PLOTTED_IF_LOGGED, job.out / "losses.png")
    save_detection_sheet(job.val_split.examples, outputs.detections, job.out / "detections.png")
    print(f"\n{format_metrics(metrics)}\n\nSaved in {job.out}. Look at detections.png and losses.png.")

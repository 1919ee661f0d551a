"""A training run from start to end: set up or resume, train, then evaluate and draw."""

import os
from contextlib import closing, nullcontext
from pathlib import Path

import tensorflow as tf

from frcnn.config import Config
from frcnn.data.records import Split
from frcnn.data.splits import fingerprint
from frcnn.evaluation.report import evaluate, format_metrics
from frcnn.inference.predictor import Predictor
from frcnn.inference.split import Outputs
from frcnn.model.detector import Detector
from frcnn.runs.checkpoints import read_last
from frcnn.runs.curves import plot_curves
from frcnn.runs.folder import check_continuation, locked, record_start
from frcnn.runs.log import VALIDATION, Log, read_log
from frcnn.runs.provenance import provenance
from frcnn.training.agreement import agree
from frcnn.training.cluster import Cluster
from frcnn.training.guards import plain_errors
from frcnn.training.initial import initialize
from frcnn.training.loop import Job, record_validation, run_steps
from frcnn.training.losses import Losses
from frcnn.training.step import Trainer
from frcnn.training.validation import detect_together
from proposal import resolve_backend

PLOTTED = (*Losses._fields, "proposal_iou", "proposal_size", "gradient_norm", "learning_rate")
PLOTTED_IF_LOGGED = ("carried_norm", "carried_ratio", "carried_cosine", "val_AP")


def train(config: Config, train_split: Split, val_split: Split, out: Path) -> None:
    if config.train.deterministic:
        tf.config.experimental.enable_op_determinism()
    cluster = Cluster(config.train.devices)
    with plain_errors(), locked(out) if cluster.is_chief else nullcontext():
        job, step = _set_up(config, train_split, val_split, out, cluster)
        with closing(Log(out, step)) if cluster.is_chief else nullcontext() as log:
            run_steps(job, step, log)
            outputs = detect_together(job.predictor, val_split, cluster)
            if log:
                _report(job, outputs, log)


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
        step, notes = 0, initialize(detector, train_split.classes, config)
    else:
        detector.restore(checkpoint.weights, out)
        trainer.restore_optimizer(checkpoint)
        step, notes = checkpoint.step, [f"Resuming from step {checkpoint.step}"]
    if cluster.workers > 1:
        agree(cluster, config, data, step, detector)
    if cluster.is_chief:
        kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        threads = int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or os.cpu_count()
        start = provenance(
            step=step, nms_backend=backend, device=kind, replicas=cluster.replicas, threads=threads
        )
        record_start(out, config, train_split.classes, data, start)
        title = f"{config.model.backbone} on {cluster.replicas} {kind}, NMS back end {backend}"
        print(f"{title}, gradient {config.gradient.rule}", *notes, sep="\n", flush=True)
    predictor = Predictor(detector, train_split.classes, config)
    return Job(config, out, cluster, trainer, predictor, train_split, val_split), step


def _report(job: Job, outputs: Outputs, log: Log) -> None:
    metrics = evaluate(job.val_split, outputs.detections, outputs.proposals, job.out, job.config.test.scorer)
    if job.config.train.evaluate_every:
        record_validation(job, job.config.train.steps, metrics, log)
    lines = read_log(job.out) + read_log(job.out, VALIDATION)
    plot_curves(lines, PLOTTED + PLOTTED_IF_LOGGED, job.out / "losses.png")
    print(f"\n{format_metrics(metrics)}\n\nSaved in {job.out}. Look at detections.png and losses.png.")

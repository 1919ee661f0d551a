"""A training run from start to end: set up or resume, train, then evaluate and draw."""

import os
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path

import tensorflow as tf
from tqdm import tqdm

from frcnn.batches.batch import show_pixels
from frcnn.data.records import Split
from frcnn.data.splits import fingerprint
from frcnn.evaluation.report import Metrics, evaluate, format_metrics, score
from frcnn.features.frozen import FrozenFeatures, frozen_features
from frcnn.inference.predictor import Predictor
from frcnn.method.create import create_method
from frcnn.method.objective import Objective
from frcnn.runs.checkpoints import read_last, save_if_best
from frcnn.runs.curves import plot_curves
from frcnn.runs.folder import check_continuation, is_run, locked, open_run, record_start
from frcnn.runs.initialize import initialize
from frcnn.runs.log import VALIDATION, Line, Log, read_log
from frcnn.runs.provenance import provenance
from frcnn.settings.config import Config
from frcnn.settings.train import TrainSettings
from frcnn.training.agreement import agree
from frcnn.training.callbacks import Callback, State
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from frcnn.training.guards import plain_errors
from frcnn.training.loop import Loop, run_steps
from frcnn.training.step import Trainer
from frcnn.training.validation import detect_together
from proposal import resolve_backend

NOT_PLOTTED = ("step", "loss", "seconds", "gradient_clipped", "carried_clipped", "val_AP50", "val_AP75")
HALF_A_DERIVATIVE = (
    "The path sampling is half of the derivative. For the whole: gradient.paths=[sampling,targets]"
)


def run_training(
    config: Config, train_split: Split, val_split: Split, out: Path, callbacks: Sequence[Callback]
) -> Metrics:
    """Returns the final metrics; on workers other than the chief, an empty dict."""
    if config.train.deterministic:
        tf.config.experimental.enable_op_determinism()
    cluster = Cluster(config.train.devices)
    with plain_errors(), locked(out) if cluster.is_chief else nullcontext():
        trainer, predictor, features, step = _set_up(config, train_split, val_split, out, cluster)
        last_step = (open_run(out).ended_at if is_run(out) else None) or config.train.length
        state = State(step, {}, out, config, predictor, trainer.weights)

        def validate() -> Line:
            outputs = detect_together(predictor, val_split, cluster, features)
            if not cluster.is_chief:
                return {}
            return _validation_line(score(val_split, outputs.detections, None, config.test.scorer), state)

        show = features.of_view if features else show_pixels
        feed = Feed(train_split.examples, config.train, cluster, trainer.pass_size, step, show)
        with closing(feed), closing(Log(out, step)) if cluster.is_chief else nullcontext() as log:
            run_steps(
                Loop(config.train, out, cluster, trainer, feed, log, callbacks, state), last_step, validate
            )
            outputs = detect_together(predictor, val_split, cluster, features)
            if not log:
                return {}
            metrics = evaluate(val_split, outputs.detections, outputs.proposals, out, config.test.scorer)
            if config.train.evaluate_every and not (state.stop_requested and "val_AP" in state.log):
                log.write_validation(_validation_line(metrics, state))
        _draw_curves(out)
        if features and (store := features.store):
            print(f"{store.describe()}. Read {store.hits:,} entries, and computed {store.misses:,}")
        if state.step < config.train.length:
            print(f"A callback ended the run at step {state.step} of {config.train.length}")
        print(f"\n{format_metrics(metrics)}\n\nSaved in {out}. Look at detections.png and losses.png.")
        return metrics


def _set_up(
    config: Config, train_split: Split, val_split: Split, out: Path, cluster: Cluster
) -> tuple[Trainer, Predictor, FrozenFeatures | None, int]:
    """Also returns how many steps are already done. Nothing is written until all of it has loaded."""
    data = {"train": fingerprint(train_split), "val": fingerprint(val_split)}
    check_continuation(out, config, data)
    backend = (
        resolve_backend(config.proposals.backend) if config.proposals.implementation == "py_func" else "graph"
    )
    method = create_method(config, len(train_split.classes), config.train.seed)
    checkpoint = read_last(out)
    if checkpoint is None:
        step, notes = 0, initialize(method.detector, train_split.classes, config)
    else:
        method.detector.restore(checkpoint.weights, out)
        step, notes = checkpoint.step, [f"Resuming from step {checkpoint.step}"]
    if config.gradient.live and {"sampling", "targets"} & set(config.gradient.paths) == {"sampling"}:
        notes += [HALF_A_DERIVATIVE]
    features = frozen_features(method.detector, config.train)
    if features and features.store:
        notes += [features.store.describe(), *_cache_advice(config.train)]
    trainer = Trainer(Objective(method), config.train, cluster, features.specs if features else ())
    if checkpoint is not None:
        trainer.restore_optimizer(checkpoint)
    predictor = Predictor(method, train_split.classes)
    if config.method.name:
        predictor._find.get_concrete_function()  # a mistake in its detection must not wait for the last step
    if cluster.workers > 1:
        agree(cluster, config, data, step, trainer.weights())
    if cluster.is_chief:
        kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        threads = int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or os.cpu_count()
        start = provenance(
            config, step=step, nms_backend=backend, device=kind, replicas=cluster.replicas, threads=threads
        )
        record_start(out, config, train_split.classes, data, start)
        title = f"{config.model.backbone} on {cluster.replicas} {kind}, NMS back end {backend}"
        print(f"{title}, gradient {config.gradient.rule}", *notes, sep="\n", flush=True)
    return trainer, predictor, features, step


def _cache_advice(train: TrainSettings) -> list[str]:
    sizes = len(range(train.short_side[0], train.short_side[1] + 1, 32 if train.stretch else 1))
    if train.crop or sizes > 8:
        return ["With train.crop or a wide train.short_side, views seldom repeat, so it will not help"]
    return []


def _validation_line(metrics: Metrics, state: State) -> Line:
    """Also keeps the weights if they are the best so far."""
    if metrics["AP"] is not None:
        save_if_best(state.out, state.step, state.weights(), metrics["AP"])
        tqdm.write(f"Step {state.step}: AP {metrics['AP']:.3f}, AP50 {metrics['AP50']:.3f}")
    return {"step": state.step} | {f"val_{key}": metrics[key] for key in ("AP", "AP50", "AP75")}


def _draw_curves(out: Path) -> None:
    lines = read_log(out) + read_log(out, VALIDATION)
    keys = dict.fromkeys(key for line in lines for key in line if key not in NOT_PLOTTED)
    plot_curves(lines, list(keys), out / "losses.png")

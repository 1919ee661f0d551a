"""A training run from start to end: set up or resume, train, then evaluate and draw."""

import math
from collections.abc import Sequence
from contextlib import closing, nullcontext

import tensorflow as tf
from tqdm import tqdm

from frcnn.batches.batch import load_pixels
from frcnn.evaluation.report import Metrics, evaluate, format_metrics, format_score, score
from frcnn.inference.split import Outputs, seconds_per_image
from frcnn.method.hooks import Method
from frcnn.method.proposals import source_proposals
from frcnn.model.detector import SEED_STATE
from frcnn.runs.folder import Cost, RunFolder
from frcnn.runs.job import Job, Permissions
from frcnn.runs.log import Line
from frcnn.training.callbacks import Callback, State
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from frcnn.training.guards import plain_errors
from frcnn.training.loop import Loop, run_steps
from frcnn.training.set_up import set_up
from frcnn.training.validation import ValidationLosses, detect_together


def run_training(job: Job, folder: RunFolder, callbacks: Sequence[Callback], allowed: Permissions) -> Metrics:
    """Returns the final metrics; on workers other than the chief, an empty dict."""
    config, data = job.settings, job.manifest
    if config.train.deterministic:
        tf.config.experimental.enable_op_determinism()
    cluster = Cluster(config.train.devices)
    with plain_errors(), folder.locked() if cluster.is_chief else nullcontext():
        config, trainer, predictor, features, augmentation, steps = set_up(job, folder, cluster, allowed)
        step, last_step = steps.start, steps.stop
        state = State(step, {}, folder.path, config, predictor, trainer.weights)

        method = predictor._method
        validation_losses = ValidationLosses(method, data.val, cluster, features, allowed.eager)

        def detect() -> Outputs:
            return detect_together(predictor, data.val, cluster, features)

        def validation_line(outputs: Outputs) -> Line:
            losses = validation_losses(state.step)
            if not cluster.is_chief:
                return {}
            scores = score(data.val, outputs.detections, None, config.test.scorer)
            return _keep_if_best(scores, losses, state, folder)

        show = features.of_view if features else load_pixels
        given = source_proposals(method)
        feed = Feed(
            data.train.examples, config.train, cluster, trainer.pass_size, step, show, given, augmentation
        )
        with closing(feed), closing(folder.open_log(step)) if cluster.is_chief else nullcontext() as log:
            loop = Loop(config.train, folder, cluster, trainer, feed, log, callbacks, state)
            validated_last = run_steps(loop, last_step, lambda: validation_line(detect()))
            outputs = detect()
            if config.train.evaluate_every and not validated_last:
                line = validation_line(outputs)
                if log:
                    log.write_validation(line)
            if not log:
                return {}
        seconds = None if allowed.eager else seconds_per_image(predictor, data.val.examples, features)
        folder.save_cost(Cost(_parameters(method), seconds))
        folder.draw_curves()
        # Last, since a run with its metrics counts as finished.
        metrics = evaluate(
            data.val,
            outputs.detections,
            outputs.proposals,
            folder.path,
            config.test.scorer,
            not_applied=method._not_applied,
        )
    state.metrics = metrics
    for callback in callbacks:
        callback.on_end(state)
    if features and (store := features.store):
        print(f"{store.describe()}. Read {store.hits:,} entries, and computed {store.misses:,}")
    if state.step < config.train.length:
        print(f"A callback ended the run at step {state.step} of {config.train.length}")
    print(f"\n{format_metrics(metrics)}\n\nSaved in {folder}. Look at detections.png and losses.png.")
    return metrics


def _parameters(method: Method) -> int:
    weights = method.detector.named_weights()
    return sum(math.prod(weight.shape) for name, weight in weights.items() if not name.endswith(SEED_STATE))


def _keep_if_best(metrics: Metrics, losses: Line, state: State, folder: RunFolder) -> Line:
    """Returns the line for the validation log."""
    if metrics["AP"] is not None:
        folder.checkpoints.save_if_best(state.step, state.weights(), metrics["AP"])
        scores = {"AP": metrics["AP"], "AP50": metrics["AP50"], "validation loss": losses.get("val_loss")}
        tqdm.write(f"Step {state.step}: {', '.join(f'{key} {format_score(x)}' for key, x in scores.items())}")
    return {"step": state.step} | {f"val_{key}": metrics[key] for key in ("AP", "AP50", "AP75")} | losses

"""A training run from start to end: set up or resume, train, then evaluate and draw."""

from collections.abc import Sequence
from contextlib import closing, nullcontext

import tensorflow as tf
from tqdm import tqdm

from frcnn.batches.batch import load_pixels
from frcnn.evaluation.report import Metrics, evaluate, format_metrics, score
from frcnn.inference.split import Outputs
from frcnn.method.proposals import source_proposals
from frcnn.runs.folder import RunFolder
from frcnn.runs.job import Job, Permissions
from frcnn.runs.log import Line
from frcnn.training.callbacks import Callback, State
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from frcnn.training.guards import plain_errors
from frcnn.training.loop import Loop, run_steps
from frcnn.training.set_up import set_up
from frcnn.training.validation import detect_together


def run_training(job: Job, folder: RunFolder, callbacks: Sequence[Callback], allowed: Permissions) -> Metrics:
    """Returns the final metrics; on workers other than the chief, an empty dict."""
    config, data = job.settings, job.manifest
    if config.train.deterministic:
        tf.config.experimental.enable_op_determinism()
    cluster = Cluster(config.train.devices)
    with plain_errors(), folder.locked() if cluster.is_chief else nullcontext():
        config, trainer, predictor, features, steps = set_up(job, folder, cluster, allowed)
        step, last_step = steps.start, steps.stop
        state = State(step, {}, folder.path, config, predictor, trainer.weights)

        def detect() -> Outputs:
            return detect_together(predictor, data.val, cluster, features)

        def validation_line(outputs: Outputs) -> Line:
            if not cluster.is_chief:
                return {}
            return _keep_if_best(score(data.val, outputs.detections, None, config.test.scorer), state, folder)

        show = features.of_view if features else load_pixels
        given = source_proposals(predictor._method)
        feed = Feed(data.train.examples, config.train, cluster, trainer.pass_size, step, show, given)
        with closing(feed), closing(folder.open_log(step)) if cluster.is_chief else nullcontext() as log:
            loop = Loop(config.train, folder, cluster, trainer, feed, log, callbacks, state)
            run_steps(loop, last_step, lambda: validation_line(detect()))
            outputs = detect()
            if not log:
                return {}
            if config.train.evaluate_every and not (state.stop_requested and "val_AP" in state.log):
                log.write_validation(validation_line(outputs))
        folder.draw_curves()
        # Last, since a run with its metrics counts as finished.
        metrics = evaluate(data.val, outputs.detections, outputs.proposals, folder.path, config.test.scorer)
    state.metrics = metrics
    for callback in callbacks:
        callback.on_end(state)
    if features and (store := features.store):
        print(f"{store.describe()}. Read {store.hits:,} entries, and computed {store.misses:,}")
    if state.step < config.train.length:
        print(f"A callback ended the run at step {state.step} of {config.train.length}")
    print(f"\n{format_metrics(metrics)}\n\nSaved in {folder}. Look at detections.png and losses.png.")
    return metrics


def _keep_if_best(metrics: Metrics, state: State, folder: RunFolder) -> Line:
    """Returns the line for the validation log."""
    if metrics["AP"] is not None:
        folder.checkpoints.save_if_best(state.step, state.weights(), metrics["AP"])
        tqdm.write(f"Step {state.step}: AP {metrics['AP']:.3f}, AP50 {metrics['AP50']:.3f}")
    return {"step": state.step} | {f"val_{key}": metrics[key] for key in ("AP", "AP50", "AP75")}

"""The training loop."""

import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
from tqdm import tqdm

from frcnn.config import Config
from frcnn.data.records import Split
from frcnn.errors import DivergedError, StoppedError
from frcnn.evaluation.report import Metrics, score
from frcnn.inference.predictor import Predictor
from frcnn.runs.checkpoints import save_checkpoint, save_if_best, write_arrays
from frcnn.runs.log import Log
from frcnn.signals import deferred_signals
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from frcnn.training.guards import DeadArmWatch, not_finite
from frcnn.training.losses import Losses
from frcnn.training.step import Trainer
from frcnn.training.validation import detect_together


class Job(NamedTuple):
    """Everything that the loop works with."""

    config: Config
    out: Path
    cluster: Cluster
    trainer: Trainer
    predictor: Predictor  # on the trainer's weights
    train_split: Split
    val_split: Split


def run_steps(job: Job, first_step: int, log: Log | None) -> None:
    """Train to the last step, validating at intervals. Only the chief has a log, and only it writes."""
    settings = job.config.train
    feed = Feed(job.train_split.examples, settings, job.cluster, job.trainer.pass_size, first_step)
    watch = DeadArmWatch(job.config, first_step, job.out)
    every, step = settings.evaluate_every or settings.steps, first_step
    with _progress_bar(first_step, settings.steps, job.cluster.is_chief) as bar:
        while step < settings.steps:
            # Validation comes after a checkpoint, so it can be killed, or fail, at no cost.
            if step and step % every == 0:
                outputs = detect_together(job.predictor, job.val_split, job.cluster)
                if log:
                    metrics = score(job.val_split, outputs.detections, None, job.config.test.scorer)
                    record_validation(job, step, metrics, log)
            end = min((step // every + 1) * every, settings.steps)
            _run_stretch(job, range(step, end), feed, watch, log, bar)
            step = end


def _run_stretch(job: Job, steps: range, feed: Feed, watch: DeadArmWatch, log: Log | None, bar: tqdm) -> None:
    """Take `steps`, and end on a checkpoint."""
    settings, trainer = job.config.train, job.trainer
    with deferred_signals() as signals:
        for step in steps:
            started, done = time.perf_counter(), step + 1
            totals = trainer.totals(feed.next_step(), step, stop=bool(signals))
            line = trainer.describe(totals, step)
            if problems := not_finite(line):
                _report_divergence(job, feed, step, problems)
            watch.check(line)
            trainer.update(totals, line)
            line["seconds"] = round(time.perf_counter() - started, 4)

            last, stopping = done == steps.stop, bool(totals.stop_requests)
            if log and (done % settings.log_every == 0 or done == settings.steps):
                log.write(line)
            if log and (done % settings.checkpoint_every == 0 or last or stopping):
                log.sync()
                save_checkpoint(job.out, trainer.checkpoint(done), settings.keep_checkpoints)
            bar.set_postfix_str(" ".join(f"{name} {line[name]:.3f}" for name in Losses._fields), False)
            bar.update()
            if stopping or (last and signals):
                message = f"Stopped, and saved step {done}. The same command resumes from there"
                raise StoppedError(message, signals[0] if signals else signal.SIGTERM)


def _progress_bar(first_step: int, steps: int, shown: bool) -> tqdm:
    return tqdm(
        initial=first_step,
        total=steps,
        disable=not shown,
        mininterval=0.5 if sys.stderr.isatty() else 30,  # a job's log file does not want every frame
        smoothing=0.05,
        dynamic_ncols=True,
        bar_format="{n}/{total} |{bar}| {elapsed}, {remaining} left{postfix}",
    )


def record_validation(job: Job, step: int, metrics: Metrics, log: Log) -> None:
    log.write_validation({"step": step} | {f"val_{key}": metrics[key] for key in ("AP", "AP50", "AP75")})
    if metrics["AP"] is not None:
        save_if_best(job.out, step, job.trainer.weights(), metrics["AP"])
        tqdm.write(f"Step {step}: AP {metrics['AP']:.3f}, AP50 {metrics['AP50']:.3f}")


def _report_divergence(job: Job, feed: Feed, step: int, problems: list[str]) -> NoReturn:
    if job.cluster.is_chief:
        write_arrays(
            job.out / "divergence.npz",
            weights=job.trainer.weights(),
            batch=feed.whole_batch(step)._asdict(),
            at={"step": np.array(step)},
        )
    raise DivergedError(
        f"Diverged at step {step + 1}: {', '.join(problems)}, on {', '.join(feed.image_names(step))}.\n"
        f"The update was not applied. `frcnn gradients {job.out} --replay` runs that batch again. "
        "A new run with a lower train.learning_rate or a train.clip_norm may do better"
    )

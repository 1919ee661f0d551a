"""The training loop."""

import signal
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
from tqdm import tqdm

from frcnn.config import Config
from frcnn.data.records import Split
from frcnn.errors import DivergedError, InputError, StoppedError
from frcnn.evaluation.report import score
from frcnn.inference.predictor import Predictor
from frcnn.runs.checkpoints import save_checkpoint, save_if_best, write_arrays
from frcnn.runs.log import Line, Log, read_log
from frcnn.signals import deferred_signals
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from frcnn.training.guards import DEAD_ARM_STEPS, not_finite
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


def run_steps(job: Job, first_step: int) -> None:
    """Train to the last step. Only the chief writes."""
    settings, trainer, chief = job.config.train, job.trainer, job.cluster.is_chief
    feed = Feed(job.train_split.examples, settings, job.cluster, trainer.pass_size, first_step)
    has_carried = first_step >= DEAD_ARM_STEPS or any(
        line.get("carried_norm") for line in read_log(job.out) if line["step"] <= first_step
    )
    with ExitStack() as stack:
        log = stack.enter_context(closing(Log(job.out, first_step))) if chief else None
        bar = stack.enter_context(_progress_bar(first_step, settings.steps, chief))
        signals = stack.enter_context(deferred_signals())
        for step in range(first_step, settings.steps):
            started, done = time.perf_counter(), step + 1
            totals = trainer.totals(feed.next_step(), step, stop=bool(signals))
            line = trainer.describe(totals, step)
            if problems := not_finite(line):
                _report_divergence(job, feed, step, problems)
            has_carried = has_carried or line.get("carried_norm") != 0
            if not has_carried and done >= min(DEAD_ARM_STEPS, settings.steps):
                raise InputError(
                    f"gradient.rule {job.config.gradient.rule} carried nothing to the RPN in {done} steps, "
                    "so this run would only repeat the rule stop. "
                    "Check the rule, gradient.paths and gradient.regions"
                )
            trainer.update(totals, line)
            line["seconds"] = round(time.perf_counter() - started, 4)

            last, stopping = done == settings.steps, bool(totals.stop_requests)
            evaluating = settings.evaluate_every is not None and (done % settings.evaluate_every == 0 or last)
            if evaluating:
                line |= _validate(job, done)
            if log and (done % settings.log_every == 0 or evaluating or last):
                log.write(line)
            if log and (done % settings.checkpoint_every == 0 or last or stopping):
                log.sync()
                save_checkpoint(job.out, trainer.checkpoint(done), settings.keep_checkpoints)
            bar.set_postfix_str(
                " ".join(f"{name} {line[name]:.3f}" for name in Losses._fields), refresh=False
            )
            bar.update()
            if stopping:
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


def _validate(job: Job, step: int) -> Line:
    outputs = detect_together(job.predictor, job.val_split, job.cluster)
    if not job.cluster.is_chief:
        return {}
    metrics = score(job.val_split, outputs.detections, None)
    if metrics["AP"] is not None:
        save_if_best(job.out, step, job.trainer.weights(), metrics["AP"])
        tqdm.write(f"Step {step}: AP {metrics['AP']:.3f}, AP50 {metrics['AP50']:.3f}")
    return {f"val_{key}": metrics[key] for key in ("AP", "AP50", "AP75")}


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
        "A lower train.learning_rate or a train.clip_norm may help"
    )

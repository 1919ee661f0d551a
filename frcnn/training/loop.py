"""The training loop."""

import math
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np
from tqdm import tqdm

from frcnn.errors import DivergedError, InputError, StoppedError
from frcnn.machine.signals import deferred_signals
from frcnn.runs.folder import Divergence, RunFolder
from frcnn.runs.log import Line, Log
from frcnn.runs.run import Run
from frcnn.settings.train import TrainSettings
from frcnn.training.callbacks import Callback, State
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from frcnn.training.guards import DeadArmWatch, not_finite
from frcnn.training.step import Trainer


class Loop(NamedTuple):
    """Everything that the loop works with. Only the chief has a log, and only it writes."""

    settings: TrainSettings
    folder: RunFolder
    cluster: Cluster
    trainer: Trainer
    feed: Feed
    log: Log | None
    callbacks: Sequence[Callback]
    state: State


def run_steps(loop: Loop, last_step: int, validate: Callable[[], Line]) -> bool:
    """Train from `state.step` to `last_step`, validating at intervals, unless a callback stops sooner.

    Returns whether the step at which it ended has been validated.
    """
    state, every = loop.state, loop.settings.evaluate_every or last_step
    watch = DeadArmWatch(loop.trainer.objective.carried, loop.settings.length, state.step, loop.folder)
    with _progress_bar(state.step, last_step, loop.cluster.is_chief) as bar:
        _call_back(loop, "on_start", {}, may_stop=False)
        while state.step < last_step:
            # Validation comes after a checkpoint, so it can be killed, or fail, at no cost.
            if state.step and state.step % every == 0:
                _call_back(loop, "on_validation", validate())
                if loop.log:
                    loop.log.write_validation(state.log)
                if state.stop_requested:
                    return True
            _run_stretch(
                loop, range(state.step, min((state.step // every + 1) * every, last_step)), watch, bar
            )
            if state.stop_requested:
                break
    return False


def _run_stretch(loop: Loop, steps: range, watch: DeadArmWatch, bar: tqdm) -> None:
    """Take `steps`, and end on a checkpoint."""
    settings, trainer, log, state = loop.settings, loop.trainer, loop.log, loop.state
    with deferred_signals() as signals:
        for step in steps:
            started, done = time.perf_counter(), step + 1
            line, applied, signalled = trainer.step(loop.feed.next_step(), step, bool(signals))
            if not applied:
                _report_divergence(loop, step, not_finite(line, trainer.loss_names))
            watch.check(line)
            state.step = done
            _call_back(loop, "on_step", line | {"seconds": round(time.perf_counter() - started, 4)})

            last = done == steps.stop or state.stop_requested
            if log and (done % settings.log_every == 0 or done == settings.length or state.stop_requested):
                log.write(state.log)
            if log and (done % settings.checkpoint_every == 0 or last or signalled):
                log.sync()
                loop.folder.checkpoints.save(trainer.checkpoint(done), settings.keep_checkpoints)
            bar.set_postfix_str(" ".join(f"{name} {line[name]:.3f}" for name in trainer.loss_names), False)
            bar.update()
            if signalled or (last and signals):
                message = f"Stopped, and saved step {done}. The same command resumes from there"
                raise StoppedError(message, signals[0] if signals else signal.SIGTERM)
            if last:
                return


def _call_back(loop: Loop, event: str, line: Line, may_stop: bool = True) -> None:
    """Leaves the line, with what the callbacks added, in `state.log`."""
    state = loop.state
    state.log = dict(line)
    if not loop.callbacks:
        return
    if loop.cluster.is_chief:
        for callback in loop.callbacks:
            getattr(callback, event)(state)
    state.log = line | {key: _number(key, value) for key, value in state.log.items() if key not in line}
    state.stop_requested = may_stop and bool(loop.cluster.gather(np.array([[state.stop_requested]])).any())
    if state.stop_requested and loop.log:
        Run(loop.folder).record_early_end(state.step)


def _number(key: str, value: object) -> float | None:
    try:
        number = math.nan if value is None else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InputError(
            f"A callback put {value!r} in the log under {key!r}. It takes only numbers"
        ) from None
    return number if math.isfinite(number) else None


def _progress_bar(first_step: int, steps: int, shown: bool) -> tqdm:
    return tqdm(
        initial=first_step,
        total=steps,
        disable=not shown,
        mininterval=0.5 if sys.stderr.isatty() else 30,  # a job's log file does not want every frame
        dynamic_ncols=True,
        bar_format="{n}/{total} |{bar}| {elapsed}, {remaining} left at this rate{postfix}",
    )


def _report_divergence(loop: Loop, step: int, problems: list[str]) -> NoReturn:
    if loop.cluster.is_chief:
        batch = loop.feed.whole_batch(step)._asdict()
        maps = list(batch.pop("maps"))
        loop.folder.save_divergence(Divergence(step, loop.trainer.weights(), batch, maps))
    raise DivergedError(
        f"Diverged at step {step + 1}: {', '.join(problems)}, on {', '.join(loop.feed.image_names(step))}.\n"
        f"The update was not applied. `frcnn gradients {loop.folder} --replay` runs that batch again. "
        "A new run with a lower train.learning_rate or a train.clip_norm may do better"
    )

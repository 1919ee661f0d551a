"""How much gradient each arm of a study adds at the RPN's outputs, in units of the RPN's own box gradient."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from frcnn.ablation.study import load_study
from frcnn.data.splits import read_manifest
from frcnn.display.tables import table
from frcnn.machine.runtime import configure_process, start_tensorflow
from frcnn.runs.run import Run
from frcnn.settings.config import Config


@click.command()
@click.argument("study")
@click.argument("run", type=click.Path(exists=True, path_type=Path))
@click.option("--checkpoint", "checkpoints", multiple=True, default=["last"], help="May be repeated.")
@click.option("--steps", default=60, show_default=True, help="How many batches, at each checkpoint.")
def command(study: str, run: Path, checkpoints: tuple[str, ...], steps: int) -> None:
    """Measure the arms of STUDY on the weights and the training data of RUN, a run of its baseline.

    Each figure is the root mean square of the arm's gradient minus the baseline's, over that of the
    baseline's weighted box loss.
    """
    configure_process()
    start_tensorflow()
    opened = Run(run)
    first_seed = {trial.arm: trial.config for trial in reversed(load_study(study, {}).trials)}
    (_, baseline), *arms = reversed(first_seed.items())
    batches, weights = (
        _batches(opened.settings, steps),
        [opened.checkpoints.weights(name) for name in checkpoints],
    )

    def measure(config: Config, losses: Sequence[str] | None = None) -> np.ndarray:
        """(checkpoints, every output of every batch)"""
        assign, gradient = at_the_rpn(config, len(opened.classes), batches[0], losses)
        rows = []
        for values in weights:
            assign(values)
            rows.append(np.concatenate([gradient(batch).numpy().ravel() for batch in batches]))
        return np.array(rows)

    plain, own = measure(baseline), np.square(measure(baseline, ["rpn_box"])).sum(axis=1)
    rows = []
    for arm, config in arms:
        added = np.square(measure(config) - plain).sum(axis=1)
        rows.append([arm, *(f"{ratio:.3g}" for ratio in np.sqrt([*(added / own), added.sum() / own.sum()]))])
    click.echo(table(["arm", *checkpoints, "together"], rows))


def at_the_rpn(
    config: Config, classes: int, like: Any, losses: Sequence[str] | None
) -> tuple[Callable, Callable]:
    """What sets the weights, and what gives a batch's gradient for the logits and deltas, (B, A, 5)."""
    import tensorflow as tf

    from frcnn.batches.batch import batch_spec
    from frcnn.method.backward import Recording
    from frcnn.method.create import create_method

    method = create_method(config, classes)

    def gradient(batch: Any) -> tf.Tensor:
        recording = Recording(method, batch, tf.constant(config.train.length))
        rpn, names = recording.forward.rpn, losses or list(recording.weighted)
        targets = [recording.weighted[name] for name in names]
        logits, deltas = recording.tape.gradient(targets, [rpn.logits, rpn.deltas], None, "zero")
        carried = recording.gradients(names, [])[1].values()
        return tf.concat([logits[..., None], deltas], axis=-1) + sum(cut.at_sources for cut in carried)

    maps = [tf.TensorSpec((1, None, None, x.shape[3]), x.dtype) for x in like.maps]
    return method.detector.assign, tf.function(
        gradient, [batch_spec(len(like.images), maps)], autograph=False
    )


def _batches(config: Config, count: int) -> list[Any]:
    from frcnn.batches.batch import load_pixels, make_batch
    from frcnn.batches.plan import Planner
    from frcnn.features.frozen import frozen_features
    from frcnn.model.detector import Detector
    from frcnn.runs.initialize import initialize

    split, train = read_manifest(config.data).train, config.train
    detector, plan = Detector(config.model, len(split.classes), train.seed), Planner(split.examples, train)
    initialize(detector, split.classes, config)
    features = frozen_features(detector, train)
    show, slots = features.of_view if features else load_pixels, range(train.batch_size)
    return [make_batch(split.examples, plan(step), slots, train.seed, step, show) for step in range(count)]


if __name__ == "__main__":
    command()

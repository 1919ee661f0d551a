"""frcnn gradients"""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from frcnn.commands import options
from frcnn.config import Config, load_config
from frcnn.data.plan import Planner
from frcnn.data.records import Category, Split
from frcnn.data.scenes import generate
from frcnn.data.splits import load_split, load_training
from frcnn.errors import InputError
from frcnn.runs.checkpoints import read_arrays
from frcnn.runs.folder import is_run, open_run
from frcnn.runtime import start_tensorflow

if TYPE_CHECKING:
    from frcnn.data.batches import Batch

IMAGES = 2


@click.command("gradients")
@click.argument("source", metavar="[RECIPE | RUN]", default="demo")
@click.option(
    "--plot", type=options.PATH, help="Where to draw it.  [default: gradients.png, and not with --json]"
)
@click.option("--replay", is_flag=True, help="Use the weights and the batch on which RUN diverged.")
@options.overrides
@options.as_json
def command(source: str, plot: Path | None, replay: bool, overrides: tuple[str, ...], as_json: bool) -> None:
    """Show which loss trains which part of the network, and what blocks the rest."""
    run = open_run(Path(source), overrides) if is_run(Path(source)) or replay else None
    config = run.config if run else load_config(source, overrides)
    if replay and not (Path(source) / "divergence.npz").exists():
        raise InputError(f"{source} has no divergence.npz, so there is nothing to replay")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise InputError(f"--plot {plot} must end in .png, .svg, .pdf or .jpg")
    start_tensorflow()
    import tensorflow as tf

    from frcnn.data.batches import Batch
    from frcnn.inference.predictor import load_detector
    from frcnn.model.detector import Detector
    from frcnn.training.gradient_report import draw_table, format_table
    from frcnn.training.gradient_table import empty_cells, gradient_table, worst_image
    from frcnn.training.guards import plain_errors
    from frcnn.training.initial import initialize

    step = config.gradient.ramp_steps
    if run and replay:
        weights, arrays, at = read_arrays(run.path / "divergence.npz", "weights", "batch", "at")
        detector, batch, step = Detector(config.model, len(run.classes)), Batch(**arrays), int(at["step"])
        detector.restore(weights, run.path)
        image = worst_image(detector, batch, step, config)
        batch = Batch(*(field[image : image + 1] for field in batch))
        click.echo(f"Step {step + 1}, image {image + 1} of its batch", err=True)
    elif run:
        detector, batch = load_detector(run), _first_batch(_split(config, run.classes), config)
    else:
        split = _split(config, None)
        detector, batch = (
            Detector(config.model, len(split.classes), config.train.seed),
            _first_batch(split, config),
        )
        initialize(detector, split.classes, config)

    batch = Batch(*map(tf.constant, batch))
    with plain_errors():
        table = gradient_table(detector, batch, step, config)
    reasons = empty_cells(detector, batch, table, config) if plot or not as_json else {}
    click.echo(_as_json(table.norms) if as_json else format_table(table, reasons))
    if plot or not as_json:
        plot = plot or (run.path if run else Path()) / "gradients.png"
        draw_table(
            table, reasons, f"Gradient norm of each loss for each part, rule {config.gradient.rule}", plot
        )
        click.echo(f"Drawn in {plot}", err=True)


def _split(config: Config, classes: Sequence[Category] | None) -> Split:
    """The training split; with no dataset, a few generated scenes whose labels fit `classes`."""
    if not config.data.generated:
        if classes is None:
            return load_training(config.data)[0]
        split = load_split(config.data, config.data.train_split, classes)
        known = len(classes)  # a run's detector has no outputs for classes that came later
        return dataclasses.replace(split, examples=[e for e in split.examples if (e.labels < known).all()])
    scenes = generate("val")
    classes = tuple(classes or scenes.classes)
    examples = [dataclasses.replace(scene, labels=scene.labels % len(classes)) for scene in scenes.examples]
    return Split(scenes.name, classes, examples)


def _first_batch(split: Split, config: Config) -> "Batch":
    from frcnn.data.batches import make_batch

    plan = Planner(split.examples, dataclasses.replace(config.train, batch_size=IMAGES, empty_share=0))(0)
    return make_batch(split.examples, plan, range(IMAGES), config.train.seed, 0)


def _as_json(norms: dict[str, dict[str, float | None]]) -> str:
    """JSON has no NaN or infinity, and null means no gradient, so those are written as text."""
    return json.dumps(
        {
            loss: {
                part: norm if norm is None or math.isfinite(norm) else str(norm) for part, norm in row.items()
            }
            for loss, row in norms.items()
        }
    )

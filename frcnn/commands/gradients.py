"""frcnn gradients"""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from frcnn.batches.plan import Planner
from frcnn.commands import options
from frcnn.custom_code.errors import custom_code_errors
from frcnn.custom_code.import_paths import announce
from frcnn.data.records import Category, Split
from frcnn.data.scenes import generate
from frcnn.data.splits import load_split, load_training
from frcnn.diagnostics.opened import Opened, open_together, open_with_data
from frcnn.disk.array_files import read_arrays
from frcnn.disk.outputs import claim_file
from frcnn.errors import InputError
from frcnn.machine.runtime import start_tensorflow
from frcnn.runs.folder import Run, is_run
from frcnn.settings.config import Config, load_config, parse_overrides

if TYPE_CHECKING:
    from frcnn.batches.batch import Batch
    from frcnn.method import Method

IMAGES = 2
DIAGNOSED = 50


@click.command("gradients")
@click.argument("source", metavar="[RECIPE | RUN]", default="demo")
@click.option(
    "--plot", type=options.PATH, help="Where to draw it.  [default: gradients.png, and not with --json]"
)
@click.option("--replay", is_flag=True, help="Use the weights and the batch on which RUN diverged.")
@click.option(
    "--diagnose", is_flag=True, help="Measure where the gradient pushes RUN's proposals, and what they lack."
)
@click.option(
    "--proposals-from",
    "lenders",
    type=options.PATH,
    multiple=True,
    metavar="RUN",
    help="Also score the head on this run's proposals.",
)
@click.option(
    "--images", type=click.IntRange(1), help=f"How many to measure the pushes on.  [default: {DIAGNOSED}]"
)
@options.data_of_a_run
@options.split
@options.checkpoint
@options.overrides
@options.as_json
def command(
    source: str,
    plot: Path | None,
    replay: bool,
    diagnose: bool,
    lenders: tuple[Path, ...],
    images: int | None,
    data: str | None,
    split: str | None,
    checkpoint: str,
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show which loss trains which part of the network, and what blocks the rest.

    --proposals-from, --images and --split go with --diagnose, and imply it.
    """
    changes, diagnose = parse_overrides(overrides), bool(diagnose or lenders or images or split)
    if replay and (diagnose or checkpoint != "last"):
        raise click.UsageError(
            "--replay has its own weights and batch, and goes with neither --diagnose nor --checkpoint."
        )
    run = None
    if is_run(Path(source)) or replay or diagnose or checkpoint != "last":
        run = open_with_data(Path(source), data, changes)
    config = run.config if run else load_config(source, overrides, {"data.root": data} if data else None)
    if replay and not (Path(source) / "divergence.npz").exists():
        raise InputError(f"{source} has no divergence.npz, so there is nothing to replay")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise InputError(f"--plot {plot} must end in .png, .svg, .pdf or .jpg")
    if plot or not as_json:
        plot = plot or (run.path if run else Path()) / ("diagnosis.png" if diagnose else "gradients.png")
        claim_file(plot, inputs=[Path(config.data.root)] if config.data.root else [])
    if diagnose:
        runs = open_together([Path(source), *lenders], data, split, changes)
        _diagnose(runs, checkpoint, images or DIAGNOSED, plot, as_json)
        return
    if run:
        announce({key: paths for key, paths in config.own_code.items() if key == "gradient.rule"}, run.path)
    start_tensorflow()
    from frcnn.diagnostics.gradient_report import draw_table, format_table
    from frcnn.diagnostics.gradient_table import gaps, gradient_table

    with custom_code_errors(config.own_code):
        method, batch, step = _replayed(run) if run and replay else _ordinary(run, config, checkpoint)
        table = gradient_table(method, batch, step)
        reasons = gaps(method, batch, step, table) if plot else {}
    click.echo(_as_json(table.norms) if as_json else format_table(table, reasons))
    if plot:
        draw_table(
            table, reasons, f"Gradient norm of each loss for each part, rule {config.gradient.rule}", plot
        )
        click.echo(f"Drawn in {plot}", err=True)


def _diagnose(
    runs: dict[str, Opened], checkpoint: str, images: int, plot: Path | None, as_json: bool
) -> None:
    start_tensorflow()
    from frcnn.diagnostics.diagnose import diagnose
    from frcnn.diagnostics.diagnosis_report import draw_diagnosis, format_diagnosis

    diagnosis = diagnose(runs, checkpoint, images)
    click.echo(json.dumps(diagnosis) if as_json else format_diagnosis(diagnosis))
    if plot:
        plot.parent.mkdir(parents=True, exist_ok=True)
        draw_diagnosis(diagnosis, f"{next(iter(runs))}, checkpoint {checkpoint}", plot)
        click.echo(f"Drawn in {plot}", err=True)


def _replayed(run: Run) -> tuple["Method", "Batch", int]:
    from frcnn.batches.batch import Batch
    from frcnn.diagnostics.gradient_table import worst_image
    from frcnn.inference.predictor import method_with

    weights, arrays, maps, at = read_arrays(run.path / "divergence.npz", "weights", "batch", "maps", "at")
    method, batch, step = (
        method_with(run, weights),
        Batch(**arrays, maps=tuple(maps.values())),
        int(at["step"]),
    )
    image = worst_image(method, batch, step)
    click.echo(f"Step {step + 1}, image {image + 1} of its batch", err=True)
    return method, batch.only(image), step


def _ordinary(run: Run | None, config: Config, checkpoint: str) -> tuple["Method", "Batch", int]:
    """A run's weights or a recipe's first, two training images, and a step at which every ramp has ended."""
    from frcnn.inference.predictor import load_method
    from frcnn.method.create import create_method
    from frcnn.runs.initialize import initialize

    split = _split(config, run.classes if run else None)
    if run:
        method = load_method(run, checkpoint)
    else:
        method = create_method(config, len(split.classes), config.train.seed)
        initialize(method.detector, split.classes, config)
    step = max((cut.ramp_steps for cut in config.live_cuts.values()), default=0)
    return method, _first_batch(split, config), step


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
    import tensorflow as tf

    from frcnn.batches.batch import make_batch

    plan = Planner(split.examples, dataclasses.replace(config.train, batch_size=IMAGES, empty_share=0))(0)
    return tf.nest.map_structure(
        tf.constant, make_batch(split.examples, plan, range(IMAGES), config.train.seed, 0)
    )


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

"""What `frcnn gradients` does: print and draw the table of gradients, or the diagnosis."""

import dataclasses
import json
import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from frcnn.batches.plan import Planner
from frcnn.custom_code.errors import custom_code_errors
from frcnn.data.records import Category, Split
from frcnn.data.scenes import generate
from frcnn.data.splits import load_split, load_training
from frcnn.data.survey import inventory_of_split
from frcnn.diagnostics.opened import open_together
from frcnn.disk.outputs import claim_file, claim_spare
from frcnn.errors import InputError
from frcnn.fitting.fit import fit
from frcnn.inference.load import NETWORK, load_method, open_source
from frcnn.machine.runtime import start_tensorflow
from frcnn.runs.folder import RunFolder
from frcnn.runs.recipes import stated_settings
from frcnn.runs.run import Run
from frcnn.settings.config import Config, Flat, validate
from frcnn.settings.fit import left_open

if TYPE_CHECKING:
    from frcnn.batches.batch import Batch
    from frcnn.method import Method

IMAGES = 2
_WITH_ITS_RULE = (*NETWORK, "gradient.rule")


class Request(NamedTuple):
    source: str  # a recipe or a run
    data: str | None
    changes: Flat
    checkpoint: str
    trust_code: bool
    plot: Path | None
    as_json: bool


def show_gradients(request: Request, replay: bool) -> None:
    if RunFolder(request.source).has_begun or replay or request.checkpoint != "last":
        run = Run(request.source).changed(request.changes, request.data)
        config = run.settings
        plot, writing = _claim_plot(request, run.path / "gradients.png", config)
    else:
        run = None
        stated = stated_settings(request.source, request.changes, request.data, request.trust_code)
        config = validate(stated)
        if not config.data.generated:
            config, _ = fit(config, left_open(stated), inventory_of_split(load_training(config.data)[0]))
        plot, writing = _claim_plot(request, Path("gradients.png"), config)
    with custom_code_errors(config.custom_code):
        method, batch, step = _replayed(run, request) if run and replay else _ordinary(run, config, request)
        from frcnn.diagnostics.gradient_report import draw_table, format_table
        from frcnn.diagnostics.gradient_table import gaps, gradient_table

        table = gradient_table(method, batch, step)
        reasons = gaps(method, batch, step, table) if plot else {}
    print(_as_json(table.norms) if request.as_json else format_table(table, reasons))
    if plot:
        title = f"Gradient norm of each loss for each part, rule {config.gradient.rule}"
        with writing:
            draw_table(table, reasons, title, plot)
        print(f"Drawn in {plot}", file=sys.stderr)


def show_diagnosis(request: Request, lenders: Sequence[Path], split: str | None, images: int) -> None:
    runs = open_together([Path(request.source), *lenders], request.data, split, request.changes)
    name, (run, _) = next(iter(runs.items()))
    plot, writing = _claim_plot(request, run.path / "diagnosis.png", run.settings)
    start_tensorflow()
    from frcnn.diagnostics.diagnose import diagnose
    from frcnn.diagnostics.diagnosis_report import draw_diagnosis, format_diagnosis

    diagnosis = diagnose(runs, request.checkpoint, images, request.trust_code)
    print(json.dumps(diagnosis) if request.as_json else format_diagnosis(diagnosis))
    if plot:
        plot.parent.mkdir(parents=True, exist_ok=True)
        with writing:
            draw_diagnosis(diagnosis, f"{name}, checkpoint {request.checkpoint}", plot)
        print(f"Drawn in {plot}", file=sys.stderr)


def _claim_plot(
    request: Request, usual: Path, config: Config
) -> tuple[Path | None, AbstractContextManager[None]]:
    plot = request.plot
    if plot is None:
        return (None, nullcontext()) if request.as_json else claim_spare(usual, by="gradients")
    if plot.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise InputError(f"--plot {plot} must end in .png, .svg, .pdf or .jpg")
    claim_file(plot, inputs=[Path(config.data.root)] if config.data.root else [])
    return plot, nullcontext()


def _replayed(run: Run, request: Request) -> tuple["Method", "Batch", int]:
    step, weights, arrays, maps = run.divergence()
    method = load_method(run, weights, trust_code=request.trust_code, needs=_WITH_ITS_RULE)
    from frcnn.batches.batch import Batch
    from frcnn.diagnostics.gradient_table import worst_image

    batch = Batch(**arrays, maps=tuple(maps))
    image = worst_image(method, batch, step)
    print(f"Step {step + 1}, image {image + 1} of its batch", file=sys.stderr)
    return method, batch.only(image), step


def _ordinary(run: Run | None, config: Config, request: Request) -> tuple["Method", "Batch", int]:
    """A run's weights or a recipe's first, two training images, and a step at which every ramp has ended."""
    split = _split(config, run.classes if run else None)
    if run:
        method = load_method(run, request.checkpoint, trust_code=request.trust_code, needs=_WITH_ITS_RULE)
    else:
        start_tensorflow()
        from frcnn.method.create import create_method
        from frcnn.runs.initialize import initialize

        method = create_method(config, len(split.classes), config.train.seed)
        initialize(method.detector, split.classes, config)
        method._source = open_source(config, request.trust_code)
    step = max((cut.ramp_steps for cut in config.live_cuts.values()), default=0)
    return method, _first_batch(split, method), step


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


def _first_batch(split: Split, method: "Method") -> "Batch":
    import tensorflow as tf

    from frcnn.batches.batch import make_batch
    from frcnn.method.proposals import given_by_source

    config = method.settings
    plan = Planner(split.examples, dataclasses.replace(config.train, batch_size=IMAGES, empty_share=0))(0)
    return tf.nest.map_structure(
        tf.constant,
        make_batch(split.examples, plan, range(IMAGES), config.train.seed, 0, given=given_by_source(method)),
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

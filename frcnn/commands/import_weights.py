"""frcnn import-weights"""

from importlib import resources
from pathlib import Path

import click

from frcnn.commands import options
from frcnn.data.records import Category
from frcnn.disk.outputs import claim_new
from frcnn.errors import InputError
from frcnn.machine.runtime import start_tensorflow
from frcnn.model.from_torchvision import convert, implied_settings, read_state
from frcnn.runs.checkpoints import Checkpoint, save_checkpoint
from frcnn.runs.folder import record_start
from frcnn.runs.provenance import provenance
from frcnn.settings.config import load_config, parse_overrides, with_settings


@click.command("import-weights")
@click.argument("checkpoint", type=options.PATH)
@click.option("--out", type=options.PATH, metavar="RUN", required=True, help="A new run folder.")
@click.option(
    "--preset",
    type=click.Choice(["default", "coco_v1"]),
    default="default",
    help="The settings of torchvision's constructor, or of its published COCO weights.",
)
@options.overrides
def command(checkpoint: Path, out: Path, preset: str, overrides: tuple[str, ...]) -> None:
    """Make a run from a torchvision fasterrcnn_resnet50_fpn state dict (.safetensors or .pth).

    Name its classes, from label 1 on, with --set 'data.classes=[cat, dog]'.
    """
    claim_new(out)
    state = read_state(checkpoint)
    config = load_config(str(resources.files("frcnn.experiments") / "presets" / f"{preset}.yaml"))
    config = with_settings(config, implied_settings(state) | parse_overrides(overrides))
    weights = convert(state, config.model)

    count = len(weights["head.logits.bias"]) - 1
    names = config.data.classes or [str(label) for label in range(1, count + 1)]
    if len(names) != count:
        raise InputError(
            f"{checkpoint} has {count} classes beside the background, and data.classes names {len(names)}"
        )
    classes = [Category(label, name) for label, name in enumerate(names, 1)]
    start_tensorflow()
    from frcnn.model.detector import Detector

    Detector(config.model, count).restore(weights, checkpoint)
    save_checkpoint(out, Checkpoint(0, weights, {}), config.train.keep_checkpoints)
    start = provenance(config, step=0, imported=checkpoint.name, preset=preset)
    record_start(out, with_settings(config, {"data.classes": None}), classes, {}, start)
    click.echo(f"Imported a {config.model.backbone} FPN with {count} classes to {out}")
    if config.data.classes is None:
        click.echo(
            "Its classes are named 1, 2, ... To score it on a dataset, import with --set 'data.classes=[...]'"
        )

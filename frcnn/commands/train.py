"""frcnn train"""

from pathlib import Path

import click

from frcnn.commands import options
from frcnn.config import load_config, other_data, with_absolute_paths
from frcnn.data.splits import load_training
from frcnn.runs.folder import is_run
from frcnn.runtime import start_tensorflow


@click.command("train")
@click.argument("recipe", default="demo")
@click.option("--data", metavar="DIR", help="The dataset's folder. Without one, generated scenes.")
@click.option("--train-split", metavar="S", help="The split to train on.  [default: train]")
@click.option("--val-split", metavar="S", help="The split to evaluate on.  [default: val]")
@click.option("--out", type=options.PATH, metavar="RUN", help="The run folder.  [default: runs/RECIPE]")
@click.option("--seed", type=int)
@click.option("--steps", type=int)
@click.option("--init-from", metavar="RUN", help="Start from another run's weights.")
@options.overrides
def command(
    recipe: str,
    data: str | None,
    train_split: str | None,
    val_split: str | None,
    out: Path | None,
    seed: int | None,
    steps: int | None,
    init_from: str | None,
    overrides: tuple[str, ...],
) -> None:
    """Train a detector, then evaluate it. The same command again resumes.

    RECIPE is a YAML file, or one of demo (the default), r18_fpn_cpu, r50_fpn_coco_1x and r50_c4_coco_1x.
    """
    flags = {
        "data.root": data,
        "data.train_split": train_split,
        "data.val_split": val_split,
        "train.seed": seed,
        "train.steps": steps,
        "train.init_from": init_from,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    if is_run(Path(recipe).parent) and Path(recipe).name == "config.yaml":
        if out is None:
            raise click.UsageError("With a run's config.yaml as the recipe, give --out.")
        overrides = (*other_data(data), *overrides)
    config = with_absolute_paths(load_config(recipe, overrides, given))
    if recipe == "demo" and not config.data.generated:
        click.echo(
            "The demo recipe is a toy for 128-pixel images. For real data, try the recipe r18_fpn_cpu."
        )
    splits = load_training(config.data)
    for split in splits:
        boxes = sum(int((~example.crowd).sum()) for example in split.examples)
        click.echo(
            f"{split.name}: {len(split.examples):,} images, {boxes:,} boxes, {len(split.classes)} classes"
        )
        for note in split.notes:
            click.echo(note)
    start_tensorflow()
    from frcnn.training.job import train

    train(config, *splits, out or Path("runs") / Path(recipe).stem)

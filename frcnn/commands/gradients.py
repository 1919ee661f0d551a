"""frcnn gradients"""

from pathlib import Path

import click

from frcnn.commands import options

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
@options.trust_code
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
    trust_code: bool,
    as_json: bool,
) -> None:
    """Show which loss trains which part of the network, and what blocks the rest.

    --proposals-from, --images and --split go with --diagnose, and imply it.
    """
    from frcnn.diagnostics.gradients import Request, show_diagnosis, show_gradients

    diagnose = bool(diagnose or lenders or images or split)
    if replay and (diagnose or checkpoint != "last"):
        raise click.UsageError(
            "--replay has its own weights and batch, and goes with neither --diagnose nor --checkpoint."
        )
    request = Request(source, data, options.settings(overrides), checkpoint, trust_code, plot, as_json)
    if diagnose:
        show_diagnosis(request, lenders, split, images or DIAGNOSED)
    else:
        show_gradients(request, replay)

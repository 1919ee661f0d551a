"""frcnn evaluate"""

import json
from pathlib import Path

import click

from frcnn.commands import options


@click.command("evaluate")
@click.argument("run", type=options.PATH, required=False)
@options.data_of_a_run
@options.split
@click.option("--annotations", type=options.PATH, metavar="TRUTH.json", help="Score files, with no run.")
@click.option("--detections", type=options.PATH, metavar="RESULTS.json", help="COCO results to score.")
@click.option(
    "--out", type=options.PATH, metavar="DIR", help="Where to save.  [default: RUN/evaluations/SPLIT]"
)
@click.option(
    "--metric",
    "own",
    multiple=True,
    metavar="MODULE:FUNCTION",
    help="Add a metric of your own. May be repeated.",
)
@options.checkpoint
@options.overrides
@options.eager
@options.trust_code
@options.as_json
def command(
    run: Path | None,
    data: str | None,
    split: str | None,
    annotations: Path | None,
    detections: Path | None,
    out: Path | None,
    own: tuple[str, ...],
    checkpoint: str,
    overrides: tuple[str, ...],
    eager: bool,
    trust_code: bool,
    as_json: bool,
) -> None:
    """Score a RUN on a split, or a results file against its annotations."""
    from frcnn.evaluation.report import format_metrics
    from frcnn.inference.evaluate import evaluate

    settings = options.settings(overrides)
    metrics = evaluate(
        run,
        data=data,
        split=split,
        checkpoint=checkpoint,
        out=out,
        settings=settings,
        annotations=annotations,
        detections=detections,
        trust_code=trust_code,
        metrics=own,
        eager=eager,
    )
    click.echo(json.dumps(metrics) if as_json else format_metrics(metrics))

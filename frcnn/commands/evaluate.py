"""frcnn evaluate"""

import json
from pathlib import Path

import click

from frcnn.commands import options
from frcnn.config import other_data, to_yaml, with_settings
from frcnn.data.splits import load_split
from frcnn.errors import InputError
from frcnn.evaluation.report import Metrics, evaluate, format_metrics
from frcnn.evaluation.results import score_files
from frcnn.files import write_text
from frcnn.runs.folder import is_run, open_run
from frcnn.runtime import start_tensorflow

RECORD = "evaluated_with.yaml"
SAVED = ("metrics.json", "detections.json", "truth.json", "detections.png", "precision_recall.png")


@click.command("evaluate")
@click.argument("run", type=options.PATH, required=False)
@click.option("--data", metavar="DIR", help="The dataset's folder.  [default: the run's]")
@click.option("--split", metavar="S", help="[default: the run's validation split]")
@click.option("--annotations", type=options.PATH, metavar="TRUTH.json", help="Score files, with no run.")
@click.option("--detections", type=options.PATH, metavar="RESULTS.json", help="COCO results to score.")
@click.option(
    "--out", type=options.PATH, metavar="DIR", help="Where to save.  [default: RUN/evaluations/SPLIT]"
)
@options.checkpoint
@options.overrides
@options.as_json
def command(
    run: Path | None,
    data: str | None,
    split: str | None,
    annotations: Path | None,
    detections: Path | None,
    out: Path | None,
    checkpoint: str,
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """Score a RUN on a split, or a results file against its annotations."""
    if out and is_run(out):
        raise InputError(f"--out {out} is a run folder, whose own evaluation would be lost. Choose another")
    if run and not (annotations or detections):
        metrics = _evaluate_run(run, data, split, out, checkpoint, overrides)
    elif annotations and detections and not (run or data or split or overrides):
        metrics = score_files(annotations, detections, out)
    else:
        raise click.UsageError("Give either a RUN, or --annotations and --detections alone.")
    click.echo(json.dumps(metrics) if as_json else format_metrics(metrics))


def _evaluate_run(
    path: Path,
    data: str | None,
    name: str | None,
    out: Path | None,
    checkpoint: str,
    overrides: tuple[str, ...],
) -> Metrics:
    run = open_run(path, [*other_data(data), *overrides])
    run = run._replace(config=with_settings(run.config, {"data.root": data} if data else {}))
    split = load_split(run.config.data, name, run.classes)
    out = out or path / "evaluations" / (split.name if checkpoint == "last" else f"{split.name}-{checkpoint}")
    if not (out / RECORD).exists() and (taken := [name for name in SAVED if (out / name).exists()]):
        raise InputError(
            f"{out / taken[0]} is not from an earlier evaluation, and would be lost. Choose another --out"
        )
    for note in split.notes:
        click.echo(note, err=True)
    start_tensorflow()
    from frcnn.inference.predictor import load_predictor
    from frcnn.inference.split import detect_all, save_detection_sheet

    outputs = detect_all(load_predictor(run, checkpoint), split.examples)
    write_text(
        out / RECORD, f"# The {checkpoint} checkpoint, on the split {split.name!r}.\n{to_yaml(run.config)}"
    )
    metrics = evaluate(split, outputs.detections, outputs.proposals, out)
    save_detection_sheet(split.examples, outputs.detections, out / "detections.png")
    click.echo(f"Saved in {out}", err=True)
    return metrics

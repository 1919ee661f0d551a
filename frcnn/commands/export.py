"""frcnn export"""

from pathlib import Path

import click

from frcnn.commands import options


@click.command("export")
@click.argument("run", type=options.PATH)
@click.option("--format", "kind", type=click.Choice(["saved_model", "onnx"]), required=True)
@click.option(
    "--out", type=options.PATH, required=True, help="A new folder for saved_model; a new file for onnx."
)
@options.checkpoint
@options.overrides
@options.trust_code
def command(
    run: Path, kind: str, out: Path, checkpoint: str, overrides: tuple[str, ...], trust_code: bool
) -> None:
    """Write a run as one float32 graph, from an image of any size to its detections."""
    from frcnn.inference.export import export
    from frcnn.runs.run import Run

    export(Run(run).changed(options.settings(overrides)), checkpoint, kind, out, trust_code)
    click.echo(f"Saved {out}")

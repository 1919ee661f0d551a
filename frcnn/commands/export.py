"""frcnn export"""

from importlib.util import find_spec
from pathlib import Path

import click

from frcnn.commands import options
from frcnn.custom_code.errors import custom_code_errors
from frcnn.disk.outputs import claim_new
from frcnn.errors import InputError
from frcnn.machine.runtime import start_tensorflow
from frcnn.runs.folder import open_run
from frcnn.settings.config import with_settings


@click.command("export")
@click.argument("run", type=options.PATH)
@click.option("--format", "kind", type=click.Choice(["saved_model", "onnx"]), required=True)
@click.option(
    "--out", type=options.PATH, required=True, help="A new folder for saved_model; a new file for onnx."
)
@options.checkpoint
@options.overrides
def command(run: Path, kind: str, out: Path, checkpoint: str, overrides: tuple[str, ...]) -> None:
    """Write a run as one float32 graph, from an image of any size to its detections."""
    opened = open_run(run, overrides)
    opened = opened._replace(config=with_settings(opened.config, {"model.precision": "float32"}))
    claim_new(out, folder=kind == "saved_model")
    if kind == "onnx" and find_spec("tf2onnx") is None:
        raise InputError("ONNX export needs the extra onnx. In the repository, run: pip install '.[onnx]'")
    start_tensorflow()
    from frcnn.inference.export import write_onnx, write_saved_model
    from frcnn.inference.predictor import load_method

    write = write_onnx if kind == "onnx" else write_saved_model
    with custom_code_errors(opened.config.own_code):
        write(load_method(opened, checkpoint, portable=True), [name for _, name in opened.classes], out)
    click.echo(f"Saved {out}")

"""frcnn check-data"""

import json
from pathlib import Path

import click

from frcnn.commands import options


@click.command("check-data")
@click.argument("path", type=options.PATH)
@click.option(
    "--split", metavar="NAME", help="Check this split alone, not the training and validation splits."
)
@click.option("--recipe", help="Whose settings to use.  [default: the one that training would choose]")
@options.overrides
@click.option(
    "--sheet", type=click.Path(dir_okay=False, path_type=Path), help="Draw samples, after any train.augment."
)
@options.trust_code
@options.as_json
def command(
    path: Path,
    split: str | None,
    recipe: str | None,
    overrides: tuple[str, ...],
    sheet: Path | None,
    trust_code: bool,
    as_json: bool,
) -> None:
    """Check a dataset's folder or data.yaml, or one annotation file without its images."""
    from frcnn.diagnostics.check_data import check_data

    report, text = check_data(path, split, recipe, options.settings(overrides), sheet, trust_code)
    click.echo(json.dumps(report, indent=2) if as_json else text)

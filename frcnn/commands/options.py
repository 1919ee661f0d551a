"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from frcnn.runs.checkpoints import checkpoint_name

PATH = click.Path(path_type=Path)

overrides = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting. May be repeated."
)
checkpoint = click.option(
    "--checkpoint",
    type=checkpoint_name,
    metavar="last|best|STEP",
    default="last",
    show_default=True,
    help="Which weights.",
)
eager = click.option(
    "--eager", is_flag=True, help="Run your hooks on real tensors, for print and breakpoint()."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
data_of_a_run = click.option("--data", metavar="DIR", help="The dataset's folder.  [default: the run's]")
split = click.option("--split", metavar="S", help="[default: the run's validation split]")
trust_code = click.option(
    "--trust-code", is_flag=True, help="Import the custom code that somebody else's run names."
)


def settings(overrides: Iterable[str]) -> dict[str, Any]:
    """The values of `--set`, by dotted key."""
    from frcnn.settings.config import parse_overrides

    return parse_overrides(overrides)

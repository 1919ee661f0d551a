"""What a trial of an idea waits for: `--help`, twenty steps of the demo, and a step of a longer run."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

from frcnn.display.tables import table

LONGER = 300  # steps


@click.command("startup")
@click.option(
    "--against",
    type=click.Path(exists=True, path_type=Path),
    help="A folder with another version, as from pip install --no-deps --target.",
)
@click.option("--rounds", type=click.IntRange(1), default=6, show_default=True)
def command(against: Path | None, rounds: int) -> None:
    """Whole commands, each in a new process. The versions take turns, and the medians are shown."""
    versions: dict[str, dict[str, str]] = {"Seconds": {}} | (
        {"The other's": {"PYTHONPATH": str(against.resolve())}} if against else {}
    )
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for version, environment in list(versions.items())[:: (-1) ** number]:  # neither is always first
            for task, taken in _timed(dict(os.environ) | environment).items():
                seconds[task][version].append(taken)
    rows = []
    for task, by_version in seconds.items():
        medians = [statistics.median(each) for each in by_version.values()]
        ratio = [f"{medians[0] / medians[1]:.2f}"] if against else []
        rows.append([task, *(f"{median:.3g}" for median in medians), *ratio])
    click.echo(table(["Task", *versions, *(["Ratio"] if against else [])], rows, "pipe"))


def _timed(environment: dict[str, str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:

        def run(arguments: str) -> float:
            started, command = time.perf_counter(), [sys.executable, "-m", "frcnn", *arguments.split()]
            subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
            return time.perf_counter() - started

        seconds = {f"`frcnn {arguments}`": run(arguments) for arguments in ("--help", "train --steps 20")}
        run(f"train --steps {LONGER} --out longer")
        lines = Path(folder, "longer/log.jsonl").read_text().splitlines()
    return seconds | {f"A step among {LONGER}": statistics.median(json.loads(x)["seconds"] for x in lines)}

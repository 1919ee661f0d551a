"""frcnn ablate"""

from pathlib import Path

import click
from filelock import FileLock

from frcnn.ablation.launch import run_trials
from frcnn.ablation.results import check_poolable
from frcnn.ablation.study import load_study
from frcnn.commands import options
from frcnn.config import parse_overrides
from frcnn.data.splits import load_training
from frcnn.errors import TrainingError


@click.command("ablate")
@click.argument("name", metavar="STUDY")
@click.option("--data", metavar="DIR", help="The dataset's folder.")
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="For the runs and the report.")
@click.option("--jobs", type=click.IntRange(1), default=1, show_default=True, help="Runs at a time.")
@click.option(
    "--shard", type=(click.IntRange(0), int), default=(0, 1), metavar="I N", help="Only share I of N, from 0."
)
@click.option("--report-only", is_flag=True, help="Train nothing.")
@options.overrides
def command(
    name: str,
    data: str | None,
    out: Path,
    jobs: int,
    shard: tuple[int, int],
    report_only: bool,
    overrides: tuple[str, ...],
) -> None:
    """Train every arm of STUDY at every seed, and compare them. The same command again resumes.

    STUDY is a YAML file, or the name of a shipped study, such as demo_gradient.
    """
    if shard[0] >= shard[1]:
        raise click.BadParameter("I counts from 0, and must be below N.", param_hint="--shard")
    study = load_study(name, parse_overrides(overrides) | ({"data.root": data} if data else {}))
    check_poolable(study, out)
    failures = []
    if not report_only:
        for settings in {trial.config.data for trial in study.trials}:
            load_training(settings)  # so that bad data is reported once, and at once
        failures = run_trials(study.trials[shard[0] :: shard[1]], out, jobs)
    from frcnn.ablation.report import write_report  # SciPy and matplotlib are slow to import

    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):  # shards may end together; the last to write has seen every run
        check_poolable(study, out)
        click.echo(f"\n{write_report(study, out)}\nSaved in {out}. Look at effects.png and training.png.")
    if failures:
        raise TrainingError("\n  ".join([f"{len(failures)} run(s) failed:", *failures]))

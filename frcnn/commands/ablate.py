"""frcnn ablate"""

from pathlib import Path

import click

from frcnn.commands import options
from frcnn.errors import InputError


@click.command("ablate")
@click.argument("name", metavar="STUDY")
@click.option("--data", metavar="DIR", help="The dataset's folder.")
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="For the runs and the report.")
@click.option("--jobs", type=click.IntRange(1), default=1, show_default=True, help="Runs at a time.")
@click.option(
    "--shard",
    type=(click.IntRange(0), int),
    default=(0, 1),
    metavar="I N",
    help="Every Nth seed, from the Ith.",
)
@click.option("--slurm", is_flag=True, help="Submit a job for each seed, and wait.")
@click.option("--sbatch", multiple=True, metavar="OPTION=VALUE", help="For those jobs, as in gres=gpu:1.")
@click.option("--baseline", metavar="ARM", help="Compare with this arm, in a report of its own.")
@click.option("--plan", is_flag=True, help="Train nothing, and say what seeds and images an effect needs.")
@click.option("--report-only", is_flag=True, help="Train nothing.")
@click.option("--pool-versions", is_flag=True, help="Pool runs that different versions of the code made.")
@click.option("--pool-machines", is_flag=True, help="Let a seed's arms run on different kinds of machine.")
@click.option(
    "--last-weights-only", is_flag=True, help="Delete finished runs' other checkpoints, to save disk."
)
@options.overrides
@options.trust_code
def command(
    name: str,
    data: str | None,
    out: Path,
    jobs: int,
    shard: tuple[int, int],
    slurm: bool,
    sbatch: tuple[str, ...],
    baseline: str | None,
    plan: bool,
    pool_machines: bool,
    report_only: bool,
    pool_versions: bool,
    last_weights_only: bool,
    overrides: tuple[str, ...],
    trust_code: bool,
) -> None:
    """Train every arm of STUDY at every seed, and compare them. The same command again resumes.

    STUDY is a YAML file, or the name of a shipped study, such as demo_gradient.
    """
    from frcnn.ablation.ablate import ablate

    if sbatch and not slurm:
        raise InputError("--sbatch goes with --slurm")
    job_options = {
        key.lstrip("-"): value or True for key, _, value in (each.partition("=") for each in sbatch)
    }
    ablate(
        name,
        out=out,
        data=data,
        settings=options.settings(overrides),
        jobs=jobs,
        shard=shard,
        report_only=report_only,
        pool_versions=pool_versions,
        last_weights_only=last_weights_only,
        trust_code=trust_code,
        baseline=baseline,
        plan=plan,
        slurm=job_options if slurm else None,
        pool_machines=pool_machines,
    )

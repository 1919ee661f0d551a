"""A long run on images of mixed sizes, watching the memory and the number of traces."""

from pathlib import Path

import click
import numpy as np

from benchmarks.steps import tiled_scene
from frcnn.machine.runtime import start_tensorflow
from frcnn.settings.config import load_config, parse_overrides


def resident_gb() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) * 1024 / 1e9


@click.command("soak")
@click.argument("recipe", default="r18_fpn_cpu")
@click.option("--steps", default=3000, show_default=True)
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE")
def command(recipe: str, steps: int, overrides: tuple[str, ...]) -> None:
    """Train RECIPE on 96 images, each of another size. The first tenth of the steps is the warm-up."""
    start_tensorflow()
    from frcnn.method.create import create_method
    from frcnn.method.objective import Objective
    from frcnn.runs.initialize import initialize
    from frcnn.training.cluster import Cluster
    from frcnn.training.feed import Feed
    from frcnn.training.step import Trainer

    config = load_config(recipe, parse_overrides(overrides) | {"train.steps": steps})
    sizes = np.random.default_rng(0).integers(200, 700, (96, 2)).tolist()
    examples = [tiled_scene((height, width), first) for first, (height, width) in enumerate(sizes)]
    method, cluster = create_method(config, 3), Cluster(1)
    initialize(method.detector, [], config)
    trainer = Trainer(Objective(method), config.train, cluster)
    feed = Feed(examples, config.train, cluster, trainer.pass_size, 0)
    memory = []
    for step in range(steps):
        trainer.step(feed.next_step(), step)
        memory.append(resident_gb())
    warm, most = max(memory[: steps // 10]), max(memory)
    click.echo("| Steps | Traces | Peak GB in warm-up | Peak GB overall | Growth |\n|--:|--:|--:|--:|--:|")
    traces = trainer.traced.experimental_get_tracing_count()
    click.echo(f"| {steps} | {traces} | {warm:.2f} | {most:.2f} | {most / warm - 1:.1%} |")

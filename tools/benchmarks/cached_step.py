"""A step on cached features, beside one that trains its backbone. Both include loading."""

import itertools
from collections.abc import Callable
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks.steps import take_turns, tiled_scene
from frcnn.data.records import Example
from frcnn.data.splits import read_manifest
from frcnn.machine.runtime import start_tensorflow
from frcnn.settings.config import Config, load_config

IMAGES = STEPS_A_TURN = 32


@click.command("cached-step")
@click.option(
    "--data", type=click.Path(exists=True), help="A dataset. Without it, generated 480 x 640 images."
)
@click.option("--turns", default=8, show_default=True)
def command(data: str | None, turns: int) -> None:
    """Time a step of recorded/dinov2_cpu, with a warm cache, and of r18_fpn_cpu. Downloads weights."""
    start_tensorflow()
    examples, classes = [tiled_scene((480, 640), first) for first in range(IMAGES)], 3
    if data:
        changes = {"data.root": data, "data.train_limit": IMAGES}
        split = read_manifest(load_config("recorded/dinov2_cpu", changes).data).train
        examples, classes = list(split.examples), len(split.classes)
    with TemporaryDirectory() as cache:
        recipes = {"r18_fpn_cpu": {}, "recorded/dinov2_cpu": {"train.feature_cache": cache}}
        calls = {
            name: _turn(load_config(name, changes | {"train.steps": 10_000}), examples, classes)
            for name, changes in recipes.items()
        }
        seconds = {name: np.median(times) for name, times in take_turns(calls, 3, turns).items()}
    click.echo("| Recipe | ms a step | Speed-up |\n|---|--:|--:|")
    for name, taken in seconds.items():
        click.echo(f"| `{name}` | {1000 * taken / STEPS_A_TURN:.1f} | {seconds['r18_fpn_cpu'] / taken:.1f} |")


def _turn(config: Config, examples: list[Example], classes: int) -> Callable[[], object]:
    from frcnn.batches.batch import load_pixels
    from frcnn.features.frozen import frozen_features
    from frcnn.method.create import create_method
    from frcnn.method.objective import Objective
    from frcnn.runs.initialize import initialize
    from frcnn.training.cluster import Cluster
    from frcnn.training.feed import Feed
    from frcnn.training.step import Trainer

    method, cluster, steps = create_method(config, classes, seed=0), Cluster(1), itertools.count()
    initialize(method.detector, [], config)
    features = frozen_features(method.detector, config.train)
    show, specs = (features.of_view, features.specs) if features else (load_pixels, ())
    trainer = Trainer(Objective(method), config.train, cluster, specs)
    feed = Feed(examples, config.train, cluster, trainer.pass_size, 0, show)
    return lambda: [trainer.step(feed.next_step(), next(steps)) for _ in range(STEPS_A_TURN)]

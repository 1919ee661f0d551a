"""What the proposal layer, and a gradient through it, add to a training step."""

import click
import numpy as np

from benchmarks.steps import take_turns, tiled_scene, training_step
from frcnn.machine.runtime import start_tensorflow
from frcnn.settings.config import load_config, parse_overrides

ARMS = {
    "stop": [],
    "exact, sampling": ["gradient.rule=exact", "gradient.paths=[sampling]"],
    "exact, all three paths": ["gradient.rule=exact", "gradient.paths=[sampling, targets, objectness]"],
}


@click.command("gradient")
@click.argument("recipe", default="r18_fpn_cpu")
@click.option("--repeats", default=40, show_default=True)
def command(recipe: str, repeats: int) -> None:
    """Time a training step of RECIPE with each gradient rule, and the proposal layer alone."""
    start_tensorflow()
    import tensorflow as tf

    from frcnn.inference.graph import scale_and_pad
    from frcnn.method.create import create_method
    from frcnn.method.proposals import training_layer
    from frcnn.runs.initialize import initialize

    config = load_config(recipe)
    example = tiled_scene((config.test.short_side, config.test.short_side * 4 // 3))
    methods = {
        name: create_method(load_config(recipe, parse_overrides(changes)), 3)
        for name, changes in ARMS.items()
    }
    for method in methods.values():
        initialize(method.detector, [], config)
    calls = {name: training_step(method, example) for name, method in methods.items()}

    # At the test size, which has no fewer anchors than any that training uses.
    canvas, size = scale_and_pad(tf.constant(example.source), config.test)
    images = config.train.images_per_pass or config.train.batch_size
    sizes = tf.stack([size] * images)
    rpn = methods["stop"].detector.first_stage(tf.concat([canvas] * images, axis=0), sizes)
    layer = tf.function(training_layer(methods["stop"]), autograph=False)
    calls["the proposal layer alone"] = lambda: layer(
        rpn.logits, rpn.deltas, rpn.anchors, sizes, rpn.level_sizes
    )

    medians = {name: np.median(times) for name, times in take_turns(calls, 3, repeats).items()}
    click.echo(f"| {recipe} | ms | Of the step with stop |\n|---|--:|--:|")
    for name, seconds in medians.items():
        click.echo(f"| {name} | {1000 * seconds:.1f} | {seconds / medians['stop']:.1%} |")

"""RoIAlign's two formulations, beside TensorFlow's crop_and_resize."""

from collections.abc import Callable
from functools import partial

import click
import numpy as np

from benchmarks.steps import take_turns
from frcnn.machine.runtime import start_tensorflow
from frcnn.settings.model import ModelSettings

REPEATS = 40


@click.command("roi-align")
def command() -> None:
    """Pool 128 overlapping boxes from a 38 x 50 x 256 map and differentiate, and count distinct gradients."""
    start_tensorflow()
    import tensorflow as tf

    from frcnn.model.features import as_features
    from frcnn.model.roi_align import Blend, blend_by_gather, blend_by_sparse_product, roi_align

    random = np.random.default_rng(0)
    features = tf.constant(random.normal(size=(1, 38, 50, 256)), tf.float32)
    boxes = tf.constant(random.normal([200, 200, 400, 400], 10, (1, 128, 4)), tf.float32)

    def ours(blend: Blend, x: tf.Tensor) -> tf.Tensor:
        return roi_align(as_features([x]), boxes, ModelSettings(neck="single", anchor_sizes=((32,),)), blend)

    def cropped(x: tf.Tensor) -> tf.Tensor:
        corners = tf.gather(boxes[0], [1, 0, 3, 2], axis=1) / [608, 800, 608, 800]
        return tf.nn.avg_pool2d(tf.image.crop_and_resize(x, corners, [0] * 128, (14, 14)), 2, 2, "VALID")

    def gradient_of(pool: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[], tf.Tensor]:
        traced = tf.function(lambda x: tf.gradients(tf.nn.l2_loss(pool(x)), x)[0], autograph=False)
        return lambda: traced(features)

    calls = {
        "sparse product": gradient_of(partial(ours, blend_by_sparse_product)),
        "gather": gradient_of(partial(ours, blend_by_gather)),
        "crop_and_resize, then 2 x 2 means": gradient_of(cropped),
    }
    click.echo(
        f"| Formulation | Forward and backward, ms | Distinct gradients in {REPEATS} calls |\n|---|--:|--:|"
    )
    for name, seconds in take_turns(calls, 2, REPEATS).items():
        distinct = len({hash(calls[name]().numpy().tobytes()) for _ in range(REPEATS)})
        click.echo(f"| {name} | {1000 * np.median(seconds):.1f} | {distinct} |")

"""DINOv2's features of one image on one core, beside the same network in other runtimes."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import click
import numpy as np

from benchmarks.steps import take_turns
from frcnn.display.tables import table
from frcnn.machine.runtime import start_tensorflow

SIZE = (420, 560)  # a 480 x 640 image, as the patches see it


@click.command("features")
@click.option("--peer", default=sys.executable, help="A Python with openvino, onnxruntime and transformers.")
@click.option("--repeats", default=7, show_default=True)
def command(peer: str, repeats: int) -> None:
    """In float32, with random weights. The peers wait in a process of their own, and all take turns."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1")
    start_tensorflow()
    import tensorflow as tf
    import tf2onnx

    from frcnn.model import dinov2

    backbone = dinov2.DINOv2("dinov2_small", (4, 8, 12), 5, seed=0)
    image = np.random.default_rng(0).standard_normal((1, *SIZE, 3), np.float32)

    def traced(shape: tuple[int | None, ...]) -> Any:
        function = tf.function(lambda x: backbone.patch_features(x), [tf.TensorSpec(shape)], autograph=False)
        function.get_concrete_function()
        return function

    calls: dict[str, Callable[[], object]] = {"frcnn": partial(traced((1, None, None, 3)), image)}
    with TemporaryDirectory() as folder, mock.patch.object(dinov2, "on_cpu", return_value=False):
        calls["frcnn, with whole layers as on a GPU"] = partial(traced((1, None, None, 3)), image)
        tf2onnx.convert.from_function(
            traced(image.shape), [tf.TensorSpec(image.shape)], opset=17, output_path=f"{folder}/model.onnx"
        )
        np.savez(f"{folder}/sample.npz", image=image, features=calls["frcnn"]())  # type: ignore[arg-type]
        script = Path(__file__).with_name("features_peers.py")
        with subprocess.Popen(
            [peer, "-P", script, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peers:

            def ask(name: str) -> str:
                assert peers.stdin and peers.stdout
                print(name, file=peers.stdin, flush=True)
                if not (answer := peers.stdout.readline()):
                    raise click.ClickException("The peers failed")
                return answer.strip()

            calls |= {name: partial(ask, name) for name in ask("names").split(",")}
            seconds = {name: np.median(times) for name, times in take_turns(calls, 1, repeats).items()}
    rows = [[name, f"{time:.2f}", f"{time / seconds['frcnn']:.2f}"] for name, time in seconds.items()]
    click.echo(table(["Runtime", "Seconds", "Over ours"], rows, "pipe"))

"""A training step and inference, beside torchvision with the same weights, image and threads."""

import json
import os
import subprocess
import sys
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from benchmarks.steps import take_turns, tiled_scene, training_step
from frcnn.data.images import pixels
from frcnn.data.records import Category, Example
from frcnn.machine.runtime import start_tensorflow
from frcnn.model.from_torchvision import convert, implied_settings, read_state
from frcnn.settings.config import load_config, with_settings

CASES: dict[str, dict[str, Any]] = {
    "r18": {
        "backbone": "resnet18",
        "size": (320, 427),
        "channels": 64,
        "anchor": 16,
        "classes": 3,
        "regions": 128,
    }
    | {"test_proposals": 300, "optimizer": "adamw", "warm_up": 5, "repeats": 30},
    "r50": {
        "backbone": "resnet50",
        "size": (800, 1067),
        "channels": 256,
        "anchor": 32,
        "classes": 80,
        "regions": 512,
    }
    | {"test_proposals": 1000, "optimizer": "sgd", "warm_up": 2, "repeats": 5},
}


@click.command("speed")
@click.option(
    "--peer", default=sys.executable, help="A Python with torchvision, safetensors and huggingface_hub."
)
@click.option("--case", "names", type=click.Choice(list(CASES)), multiple=True, default=list(CASES))
def command(peer: str, names: tuple[str, ...]) -> None:
    """Time a training step and inference beside torchvision. Downloads timm's ResNets."""
    start_tensorflow()
    click.echo("| Model | Task | torchvision, ms | frcnn, ms | Speed-up |\n|---|---|--:|--:|--:|")
    for name in names:
        # So low a rate keeps the two models the same, and with them the work of selecting proposals.
        case: dict[str, Any] = CASES[name] | {"threads": len(os.sched_getaffinity(0)), "learning_rate": 1e-9}
        example = tiled_scene(case["size"])
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            np.savez(folder / "sample.npz", image=pixels(example), boxes=example.boxes, labels=example.labels)
            script = Path(__file__).with_name("torchvision_steps.py")
            subprocess.run([peer, "-P", script, folder, json.dumps(case)], check=True)
            theirs = json.loads((folder / "times.json").read_text())
            ours = _our_times(case, example, folder / "weights.safetensors")
        model = "{} FPN, {} x {}".format(case["backbone"], *case["size"])
        for task in ("training step", "inference"):
            peer_ms, our_ms = (1000 * np.median(times[task]) for times in (theirs, ours))
            click.echo(f"| {model} | {task} | {peer_ms:.0f} | {our_ms:.0f} | {peer_ms / our_ms:.2f} |")


def _our_times(case: dict[str, Any], example: Example, weights: Path) -> dict[str, list[float]]:
    from frcnn.inference.predictor import Predictor
    from frcnn.method.create import create_method

    state, short_side = read_state(weights), case["size"][0]
    config = with_settings(
        load_config(str(resources.files("frcnn.experiments") / "presets" / "default.yaml")),
        implied_settings(state)
        | {
            "model.anchor_sizes": [[case["anchor"] * 2**level] for level in range(5)],
            "train.batch_size": 1,
            "train.short_side": [short_side, short_side],
            "train.regions_per_image": case["regions"],
            "train.optimizer": case["optimizer"],
            "train.learning_rate": case["learning_rate"],
            "test.short_side": short_side,
            "test.post_nms_top_n": case["test_proposals"],
        },
    )
    method = create_method(config, case["classes"])
    method.detector.restore(convert(state, config.model), weights)
    predictor = Predictor(method, [Category(label, str(label)) for label in range(case["classes"])])
    calls = {
        "inference": lambda: predictor.detect(pixels(example)),
        "training step": training_step(method, example),
    }
    return {
        task: take_turns({task: call}, case["warm_up"], case["repeats"])[task] for task, call in calls.items()
    }

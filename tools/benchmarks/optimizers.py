"""The two COCO recipes' optimizers on timm's ResNet-50, beside torchvision with equal weights and batches."""

import json
import subprocess
import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click
import numpy as np

from frcnn.data.splits import read_manifest
from frcnn.display.tables import table
from frcnn.machine.runtime import start_tensorflow
from frcnn.model.from_torchvision import convert, read_state
from frcnn.settings.config import Config, load_config, with_settings

if TYPE_CHECKING:
    from frcnn.batches.batch import Batch

Weights = Mapping[str, np.ndarray]
RECIPES = {"sgd": "r50_fpn_coco_1x", "adamw": "r50_fpn_coco_1x_adamw"}
BATCH, SIDE, CHANNELS, ANCHOR, REGIONS = 2, 224, 64, 16, 128


@click.command("optimizers")
@click.option("--data", required=True, metavar="DIR", help="A dataset with COCO's 80 classes.")
@click.option(
    "--peer", default=sys.executable, help="A Python with torchvision, safetensors and huggingface_hub."
)
@click.option("--steps", type=click.IntRange(4), default=300, show_default=True)
def command(data: str, peer: str, steps: int) -> None:
    """Train a small ResNet-50 FPN briefly with each optimizer, here and in torchvision."""
    start_tensorflow()
    from frcnn.batches.batch import make_batch
    from frcnn.batches.plan import Planner
    from frcnn.training.optimizer import learning_rate

    configs = {name: _config(name, data, steps) for name in RECIPES}
    split = read_manifest(configs["sgd"].data).train
    plan = Planner(split.examples, configs["sgd"].train)
    batches = [make_batch(split.examples, plan(step), range(BATCH), 0, step) for step in range(steps)]
    case = {
        "backbone": "resnet50",
        "size": [SIDE],
        "channels": CHANNELS,
        "anchor": ANCHOR,
        "regions": REGIONS,
    }
    case |= {"classes": len(split.classes), "batch": BATCH, "test_proposals": 100}
    case["rates"] = {
        name: [learning_rate(step, each.train) for step in range(steps)] for name, each in configs.items()
    }
    case["decay"] = {name: each.train.weight_decay for name, each in configs.items()}
    rows = []
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "case.json").write_text(json.dumps(case))
        _save_batches(batches, folder / "batches.npz")
        subprocess.run(
            [peer, "-m", "benchmarks.torchvision_optimizers", folder],
            cwd=Path(__file__).parents[1],
            check=True,
        )
        their_losses = json.loads((folder / "losses.json").read_text())
        for name, config in configs.items():
            start, theirs = (
                convert(read_state(folder / f"{each}.safetensors"), config.model) for each in ("start", name)
            )
            ours = _train(config, len(split.classes), start, batches)
            for who, (losses, end) in (("frcnn", ours), ("torchvision", (their_losses[name], theirs))):
                quarters = [f"{np.mean(part):.3f}" for part in np.array_split(losses, 4)]
                rows.append([f"{name}, {who}", *quarters[1:], *_movement(start, end)])
    titles = ["Optimizer", "Loss, 2nd quarter", "3rd", "4th", "Backbone moved", "Cosine with shrinking"]
    click.echo(table(titles, rows, "pipe"))


def _config(name: str, data: str, steps: int) -> Config:
    """torchvision's conventions, with the recipe's optimizer. Its rate is scaled to the smaller batch."""
    recipe = load_config(RECIPES[name]).train
    share = BATCH / recipe.batch_size
    train = {
        "optimizer": name,
        "learning_rate": recipe.learning_rate * (share if name == "sgd" else share**0.5),
        "weight_decay": recipe.weight_decay,
        "steps": steps,
        "warmup_steps": steps // 4,
        "decay_at": [],
        "batch_size": BATCH,
        "short_side": [SIDE, SIDE],
        "like_shapes": True,
        "empty_share": 0,
        "regions_per_image": REGIONS,
    }
    model = {"model.channels": CHANNELS, "model.anchor_sizes": [[ANCHOR * 2**level] for level in range(5)]}
    preset = load_config(str(resources.files("frcnn.experiments") / "presets" / "default.yaml"))
    return with_settings(
        preset, {"data.root": data} | model | {f"train.{key}": value for key, value in train.items()}
    )


def _save_batches(batches: list["Batch"], path: Path) -> None:
    arrays = {}
    for step, batch in enumerate(batches):
        for slot, ((height, width), real) in enumerate(zip(batch.sizes, batch.is_object, strict=True)):
            arrays[f"image {step} {slot}"] = batch.images[slot, :height, :width]
            arrays[f"boxes {step} {slot}"] = batch.boxes[slot, real]
            arrays[f"labels {step} {slot}"] = batch.labels[slot, real]
    np.savez(path, allow_pickle=False, **arrays)


def _train(
    config: Config, classes: int, start: Weights, batches: list["Batch"]
) -> tuple[list[float], Weights]:
    from frcnn.method.create import create_method
    from frcnn.method.objective import Objective
    from frcnn.training.cluster import Cluster
    from frcnn.training.step import Trainer

    method = create_method(config, classes)
    method.detector.assign(start)
    trainer = Trainer(Objective(method), config.train, Cluster(1))
    return [
        trainer.step([[batch]], step).line["loss"] for step, batch in enumerate(batches)
    ], trainer.weights()


def _movement(start: Weights, end: Weights) -> list[str]:
    """Of the trained kernels: the change over their norm, and how much of it is mere decay."""
    names = [
        name
        for name in start
        if name.endswith("kernel")
        and name.startswith(("backbone.layer2", "backbone.layer3", "backbone.layer4"))
    ]
    before, after = (
        np.concatenate([each[name].ravel() for name in names], dtype=np.float64) for each in (start, end)
    )
    change, norm = np.linalg.norm(after - before), np.linalg.norm(before)
    return [f"{change / norm:.3%}", f"{(before - after) @ before / (change * norm):.2f}"]

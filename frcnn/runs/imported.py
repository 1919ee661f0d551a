"""A run from a torchvision Faster R-CNN's weights."""

from importlib import resources
from pathlib import Path

from frcnn.custom_code.code import Code
from frcnn.data.manifest import Manifest
from frcnn.data.records import Category, Split
from frcnn.disk.files import file_digest
from frcnn.disk.outputs import claim_new
from frcnn.errors import InputError
from frcnn.machine.runtime import start_tensorflow
from frcnn.model.from_torchvision import convert, implied_settings, read_state
from frcnn.runs.checkpoints import Checkpoint
from frcnn.runs.folder import RunFolder
from frcnn.runs.inputs import Inputs
from frcnn.runs.job import Job
from frcnn.runs.provenance import provenance
from frcnn.runs.run import Run
from frcnn.settings.config import Flat, load_config, with_settings


def import_weights(checkpoint: Path, out: Path, preset: str, changes: Flat) -> Run:
    """`data.classes` in `changes` names the classes, from label 1 on."""
    claim_new(out)
    state = read_state(checkpoint)
    recipe = str(resources.files("frcnn.experiments") / "presets" / f"{preset}.yaml")
    config = load_config(recipe, implied_settings(state) | changes)
    weights = convert(state, config.model)

    count = len(weights["head.logits.bias"]) - 1
    names = config.data.classes or [str(label) for label in range(1, count + 1)]
    if len(names) != count:
        raise InputError(
            f"{checkpoint} has {count} classes beside the background, and data.classes names {len(names)}"
        )
    start_tensorflow()
    from frcnn.model.detector import Detector

    Detector(config.model, count).restore(weights, checkpoint)
    folder = RunFolder(out)
    folder.checkpoints.save(Checkpoint(0, weights, {}), config.train.keep_checkpoints)
    nothing = Split("", tuple(Category(label, name) for label, name in enumerate(names, 1)), ())
    return Run.start(
        folder,
        Job(with_settings(config, {"data.classes": None}), Manifest(nothing, nothing, ""), Code()),
        Inputs(weights={"digest": file_digest(checkpoint).hex()}),
        provenance(step=0, imported=checkpoint.name, preset=preset),
    )

"""From a recipe and a dataset's survey to settings with nothing left open."""

import json
import os
from collections.abc import Sequence

from frcnn.data.records import Example
from frcnn.data.survey import Inventory
from frcnn.prepare import rules
from frcnn.prepare.start import start
from frcnn.runs.run import Run
from frcnn.settings.config import Config, Flat, flatten, load_config, with_settings
from frcnn.settings.data import LOCATION_FIELDS
from frcnn.settings.fit import FITTABLE, SCHEDULE, SIZES, Decision

EVERYDAY, CONVOLUTIONAL, FOR_SMALL_OBJECTS = "dinov2_cpu", "r18_fpn_cpu", "r18_small_cpu"
MOST_ZOOM_FOR_DINOV2 = 1.6

# In order, each with the settings that it may change.
_RULES = (
    ("scale", rules.scale, (*SIZES, "train.crop", "train.tile", "test.tile")),
    ("anchors", rules.anchors, ("model.anchor_sizes", "model.anchor_ratios")),
    ("limits", rules.limits, tuple(key for key in FITTABLE if key.endswith(("top_n", "max_detections")))),
    ("flipping", rules.flipping, ("train.flip",)),
    ("rates", rules.rates, ("train.rates",)),
    ("length", rules.length, ("train.epochs", "train.steps")),
    ("schedule", rules.schedule, SCHEDULE),
)


def fit(
    config: Config, usual: Flat, data: Inventory, scored: Sequence[Example] = ()
) -> tuple[Config, list[Decision]]:
    """`usual` is what `left_open` gave, `data` the training split, and `scored` the validation images."""
    decisions = []
    if "train.init_from" in usual and not config.data.generated:
        decisions.append(start(config, scored))
        config = with_settings(config, decisions[0].values)
    if config.train.steps is not None and "train.steps" not in usual:  # stated steps overrule any epochs
        usual = {key: value for key, value in usual.items() if key != "train.epochs"}
    for topic, rule, keys in _RULES:
        is_open = [key for key in keys if key in usual]
        if is_open and not config.data.generated:
            reason, changes = rule(config, data, is_open)
            config = with_settings(config, {key: changes[key] for key in is_open if key in changes})
            values = flatten(config)
            decisions.append(Decision(topic, reason, _as_saved(values, is_open), _as_saved(usual, is_open)))
    return config, decisions


def with_steps(config: Config, images: int) -> tuple[Config, list[Decision]]:
    """Work out the steps of a recipe that gives its length in epochs."""
    train = config.train
    if train.steps is not None:
        return config, []
    values = {"train.steps": train.steps_for(images)}
    reason = f"{train.epochs:g} epochs, in batches of {train.batch_size}"
    return with_settings(config, values), [Decision("steps", reason, values, {"train.steps": None})]


def implied_recipe(changes: Flat, data: str | os.PathLike[str] | None, run: Run | None) -> str | None:
    """The recipe of a command that names none.

    `run` is the one that it continues. None leaves it to the data.
    """
    if run and (recipe := run.chosen_recipe):
        return recipe
    if data is None and not any(changes.get(f"data.{name}") for name in LOCATION_FIELDS):
        return "demo"
    if changes.get("train.init_from"):
        earlier = Run(changes["train.init_from"])
        return EVERYDAY if earlier.is_packed else str(earlier.settings_file)
    if any(key.startswith("model.") and key not in (*FITTABLE, "model.precision") for key in changes):
        is_dinov2 = str(changes.get("model.backbone", "dinov2")).startswith("dinov2")
        return EVERYDAY if is_dinov2 else CONVOLUTIONAL
    return None


def for_any_recipe(changes: Flat) -> Flat:
    """The changes that can be checked before the data has chosen the recipe, and so its neck."""
    return {key: value for key, value in changes.items() if key != "model.anchor_sizes"}


def recipe_for(data: Inventory) -> Decision:
    """A frozen transformer learns most from few images, but has one feature for every 16 pixels."""
    zoom, median, wanted, _ = rules.zoom_for(load_config(EVERYDAY), data)
    if zoom > MOST_ZOOM_FOR_DINOV2:
        reason = f"the objects are so small that DINOv2 would need {zoom**2:.1f} times the pixels"
        return Decision("backbone", reason, {"recipe": FOR_SMALL_OBJECTS}, {})
    reason = "the objects are large enough for DINOv2"
    if wanted / median > MOST_ZOOM_FOR_DINOV2:
        reason = "most objects are small, but the images cannot be enlarged much, and DINOv2 suits the rest"
    return Decision("backbone", reason, {"recipe": EVERYDAY}, {})


def describe(decisions: Sequence[Decision]) -> str:
    return "\n".join(["Chosen for this data (--set overrides each):", *map(str, decisions)])


def _as_saved(values: Flat, keys: Sequence[str]) -> Flat:
    return json.loads(json.dumps({key: values[key] for key in keys}))

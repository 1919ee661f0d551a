"""Whether a command continues the run in its folder."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from frcnn.custom_code.code import Code
from frcnn.custom_code.differences import differences
from frcnn.errors import InputError
from frcnn.runs.inputs import Inputs, changes_since
from frcnn.runs.run import Run
from frcnn.settings.config import Config, Flat, flatten, validate, with_absolute_paths, with_settings
from frcnn.settings.data import LOCATION_FIELDS
from frcnn.settings.fit import left_open

# Settings that may change when a run resumes. The last two change the order of sums, and nothing else.
FREE_SETTINGS = (
    *(f"data.{name}" for name in LOCATION_FIELDS),
    "proposals.backend",
    "test.scorer",
    "train.workers",
    "train.feature_cache_gb",
    "train.log_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.evaluate_every",
    "train.devices",
    "train.images_per_pass",
)
# These values leave the choice to a run, which makes it once, when it begins.
_LEFT_OPEN = {
    "data.bit_depth": None,
    "data.pixel_range": None,
    "train.steps": None,
    "model.precision": "auto",
}


def settings_for(stated: Flat, run: Run | None) -> Config:
    """A command's settings. Where it leaves a choice open, that of the run in its folder holds."""
    if run is None:
        return with_absolute_paths(validate(stated))
    own = flatten(run.settings)
    # Not what its own command had fixed, or a run of --steps 100 would pass for one of the full length.
    chosen = {key for decision in run.decisions for key in decision.values}
    stated = stated | {key: own[key] for key in left_open(stated) if key in chosen}
    config = with_absolute_paths(validate(stated))
    return with_settings(with_choices_of(run, config), {"train.steps": config.train.steps})


def check_continuation(run: Run, config: Config, inputs: Inputs) -> None:
    """Refuse unless these settings and inputs are the run's."""
    old, new = flatten(run.settings), flatten(with_choices_of(run, config))
    free = {*FREE_SETTINGS, "model.precision"}  # which is among the inputs
    if old["train.feature_cache"] and new["train.feature_cache"]:
        free.add("train.feature_cache")
    if run.inputs.weights and inputs.weights:
        free |= {"model.weights", "train.init_from"}
    if run.inputs.source and inputs.source:
        free.add("proposals.source")
    changed = [
        f"{key} was {json.dumps(old.get(key))}, and is now {json.dumps(new.get(key))}"
        for key in new | old
        if old.get(key) != new.get(key) and key not in free
    ]
    # The scored images follow from the rest. And code that failed before it saved anything can be mended.
    data = {split: digest for split, digest in inputs.data.items() if split != "scored"}
    changed += changes_since(run.inputs, replace(inputs, data=data) if run.has_work else Inputs(data))
    if changed:
        advice = "Choose another --out, or add --overwrite to replace it"
        if run.checkpoints.steps():
            advice += f". To build on its weights, give another --out and --init-from {run}"
        raise InputError("\n  ".join([f"{run} holds a different run:", *changed]) + f"\n{advice}")


def edits_since(run: Run, code: Code) -> str:
    """How `code` differs from that which the run's saved work came from. It is empty if it does not."""
    if not run.has_work:  # code that failed before it saved anything can be mended
        return ""
    return run.altered_code() or differences(run.code, code) or edits_without_a_copy(run, code)


def edits_without_a_copy(run: Run, code: Code) -> str:
    """A line for each file that is newer than a run which lacks a copy of its code."""
    if run.code.digests() or not run.settings.custom_code:
        return ""
    began = datetime.fromisoformat(run.starts[0]["time"]).timestamp() + 1  # which is in whole seconds
    originals = [Path(origin) for file, origin in code.origins.items() if not file.startswith("frcnn/")]
    newer = [f"{path} was saved after it began" for path in originals if path.stat().st_mtime > began]
    if code.held:
        newer.append("a class from a notebook or a script cannot be compared")
    return "\n".join(f"{run} has no copy of its code, and {line}" for line in newer)


def with_choices_of(run: Run, config: Config) -> Config:
    """The settings with the run's own value for each that they leave to a run."""
    chosen, values = flatten(run.settings), flatten(config)
    return with_settings(
        config, {key: chosen[key] for key, value in _LEFT_OPEN.items() if values[key] == value}
    )

"""Reading a dataset for a run, which keeps to the reading that it began with or says why it cannot."""

import warnings
from pathlib import Path

from frcnn.data.records import Split
from frcnn.data.splits import fingerprint, load_split, load_training
from frcnn.disk.yaml_files import read_yaml
from frcnn.errors import InputError
from frcnn.runs.folder import Run, is_run, open_run
from frcnn.settings.config import Config, with_settings


def load_for_training(config: Config, out: Path) -> tuple[Config, Split, Split]:
    """The splits for the run in `out`, and its settings with those that follow from the data filled in."""
    run = open_run(out) if is_run(out) else None
    if run and config.data.bit_depth is None:
        config = with_settings(config, {"data.bit_depth": run.config.data.bit_depth})
    train, val = load_training(config.data, measure_depth=run is None)
    if run and run.data and _is_of_version_0_1(run):
        changed = [
            split for key, split in (("train", train), ("val", val)) if fingerprint(split) != run.data[key]
        ]
        if reasons := dict.fromkeys(reason for split in changed for reason in split.mended):
            raise InputError(
                f"{out} cannot resume, because its data is now read otherwise: version 0.1, which began it, "
                f"{' and '.join(reasons)}. It still evaluates and detects. To go on from its weights, "
                f"choose another --out and add --init-from {out}"
            )
    measured = {"data.bit_depth": train.bit_depth, "train.steps": config.train.steps_for(len(train.examples))}
    return with_settings(config, measured), train, val


def load_for_scoring(run: Run, name: str | None) -> Split:
    """A split with the run's classes. What version 0.1 could score is still scored."""
    is_old = _is_of_version_0_1(run)
    split = load_split(run.config.data, name, run.classes, lenient=is_old)
    if is_old and split.mended:
        warnings.warn(
            f"Version 0.1, which trained {run.path}, {' and '.join(split.mended)}. "
            "This score cannot be compared with the run's own.",
            stacklevel=1,
        )
    return split


def _is_of_version_0_1(run: Run) -> bool:
    """A run's config.yaml holds every setting of the version that wrote it."""
    return "bit_depth" not in (read_yaml(run.path / "config.yaml").get("data") or {})

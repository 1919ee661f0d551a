"""The `data` group of settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataSettings:
    """Which images and boxes to use."""

    root: str | None = None  # the dataset's folder; without one, generated scenes
    train_split: str = "train"
    val_split: str = "val"
    classes: tuple[str, ...] | None = None  # keep only these names

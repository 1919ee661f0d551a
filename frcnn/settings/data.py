"""The `data` group of settings."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from frcnn.errors import InputError
from frcnn.settings.ranges import Count

# These say only where the data lies. The fingerprint of a split says what it is.
LOCATION_FIELDS = ("root", "train_annotations", "train_images", "val_annotations", "val_images")

_Value = Annotated[int, Field(ge=0, le=2**16 + 256)]


@dataclass(frozen=True)
class DataSettings:
    """Which images and boxes to use."""

    root: str | None = None
    """The dataset's folder (`--data`). If no path is given at all, training uses generated scenes."""
    train_split: str = "train"
    """The split to train on (`--train-split`)."""
    val_split: str = "val"
    """The split to evaluate on (`--val-split`)."""
    classes: tuple[str, ...] | None = None
    """Keep only these classes, as in `[person, car]`. Images that have none of them stay, as empty images.
    In an evaluation, it chooses the classes that are scored."""
    holdout: float = 0.2
    """The share of the images that is held out when the dataset has no validation split."""
    holdout_seed: int = 0
    """The seed of the hold-out and of the two limits. It is not the training seed, so every run is scored on
    the same images."""
    group_by: str | None = None
    """A regular expression whose first group, in a file's name, is its video, patient or slide, as in
    `^(clip\\d+)_`. A hold-out keeps each group on one side, and a scored image whose group is trained on
    counts as a [near copy](data.md#near-copies)."""
    split_by: Literal["picture", "file"] = "picture"
    """With `file`, images are compared only by their bytes and by `data.group_by`, and not by what they
    show."""
    train_limit: Count | None = None
    """Train on at most this many images, [chosen by a hash](data.md#a-subset-of-a-dataset)."""
    val_limit: Count | None = None
    """Evaluate on at most this many images."""
    merge_duplicates: bool = True
    """Count a box that is written twice as one object, and [names that differ only in case](data.md#classes)
    as one class."""

    pixel_range: tuple[_Value, _Value] | None = None
    """The values of [16-bit images](data.md#images) that stand for black and white. A new run measures them
    and records them here."""
    bit_depth: Annotated[int, Field(ge=8, le=16)] | Literal["brightest"] | None = None
    """In place of that range, how many bits are in use. `brightest` means the fewest that hold each image's
    brightest value."""

    train_annotations: str | None = None
    """An annotation file, or a folder with one for each image, in place of what was found under `root`."""
    train_images: str | None = None
    """The folder of the training images, in place of what was found."""
    val_annotations: str | None = None
    """As `train_annotations`, for validation."""
    val_images: str | None = None
    """As `train_images`, for validation."""

    def __post_init__(self) -> None:
        for name in LOCATION_FIELDS:
            if getattr(self, name) == "":  # as from a shell variable that is not set
                raise InputError(f"data.{name} is empty: give a path, or leave it out")
        if not 0 < self.holdout < 1:
            raise InputError(f"data.holdout is a share between 0 and 1, not {self.holdout}")
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise InputError(f"data.pixel_range is {list(self.pixel_range)}; put the smaller number first")
        if self.classes is not None and not self.classes:
            raise InputError("data.classes is empty: name at least one class, or set it to null for all")
        try:
            if self.group_by is not None and not re.compile(self.group_by).groups:
                raise InputError(f"data.group_by has no group in brackets: try ({self.group_by})")
        except re.error as error:
            raise InputError(f"data.group_by is not a regular expression: {error}") from None

    def chooses_as(self, other: "DataSettings") -> bool:
        """Whether both would choose the same images and boxes from one dataset, wherever it lay."""
        return replace(self, pixel_range=other.pixel_range).at(other) == other

    def at(self, other: "DataSettings") -> "DataSettings":
        """These settings, for data that lies where `other`'s does."""
        return replace(self, **{name: getattr(other, name) for name in LOCATION_FIELDS})

    @property
    def generated(self) -> bool:
        """Whether no dataset is named, so that generated scenes are used."""
        return all(getattr(self, field) is None for field in LOCATION_FIELDS)

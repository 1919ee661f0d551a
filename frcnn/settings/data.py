"""The `data` group of settings."""

from dataclasses import dataclass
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

    root: str | None = None  # the dataset's folder; without one or an explicit path, generated scenes
    train_split: str = "train"
    val_split: str = "val"
    classes: tuple[str, ...] | None = None  # keep only these names
    holdout: float = 0.2  # the share of training images kept for validation when there is no such split
    holdout_seed: int = 0  # apart from the training seed, so that every seed is scored on the same images
    split_by: Literal["picture", "file", "id"] = "picture"  # what may not be on both sides of a split
    train_limit: Count | None = None  # use at most this many images; a smaller part lies inside a larger one
    val_limit: Count | None = None
    merge_duplicates: bool = True  # boxes that are written twice, and classes that differ only in case

    # For 16-bit images. A new run that is given neither measures the range.
    pixel_range: tuple[_Value, _Value] | None = None  # the values that are shown as black and as white
    bit_depth: Annotated[int, Field(ge=8, le=16)] | Literal["brightest"] | None = None  # in its place

    # Explicit paths, which override what is found under `root`.
    train_annotations: str | None = None  # a file, or a folder with a file for each image
    train_images: str | None = None  # the folder of its images
    val_annotations: str | None = None
    val_images: str | None = None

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

    @property
    def generated(self) -> bool:
        """Whether no dataset is named, so that generated scenes are used."""
        return all(getattr(self, field) is None for field in LOCATION_FIELDS)

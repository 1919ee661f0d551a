"""The `train` and `gradient` groups of settings."""

import math
from dataclasses import dataclass, field, fields
from typing import Annotated, Literal

from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from frcnn.settings.method import NamedCallback
from frcnn.settings.model import Fraction
from frcnn.settings.ranges import Count, CountOrZero, Processes, Rows, Side, Tile

BUILT_IN_RULES = ("stop", "exact", "straight_through")
BUILT_IN_LOSSES = ("rpn_objectness", "rpn_box", "head_class", "head_box")
FEWEST_IMAGES = 100


@dataclass(frozen=True)
class InputSettings:
    """The part of the `train` group that decides what the network is shown."""

    seed: NonNegativeInt = 0
    batch_size: Rows = 16
    short_side: tuple[Side, Side] = (640, 800)
    max_side: Count = 1333
    crop: tuple[Side, Side] | None = None
    tile: Tile | None = None
    pad_to: Annotated[int, Field(gt=0, le=16_384, multiple_of=32)] = 32
    stretch: bool = False
    like_shapes: bool = False
    flip: bool = True
    empty_share: Annotated[float, Field(ge=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        for name, pair in (("short_side", self.short_side), ("crop", self.crop)):
            if pair and pair[0] > pair[1]:
                raise ValueError(f"{name} is {list(pair)}; put the smaller number first")


@dataclass(frozen=True)
class TrainSettings(InputSettings):
    """Targets, losses, the optimizer and the loop; the input's settings are inherited."""

    steps: Count | None = 90_000
    epochs: Annotated[float, Field(gt=0, le=10**6)] = 12.0
    init_from: str | None = None
    freeze: tuple[Literal["backbone", "neck", "rpn", "head"], ...] = ()

    anchors_per_image: Rows = 256
    anchor_positive_share: Fraction = 0.5
    anchor_positive_iou: Fraction = 0.7
    anchor_negative_iou: Fraction = 0.3
    regions_per_image: Rows = 512
    region_positive_share: Fraction = 0.25
    region_positive_iou: Fraction = 0.5
    ignore_crowds: bool = True
    sampling_stream: NonNegativeInt = 0
    box_loss_beta: NonNegativeFloat = 0.0
    loss_weights: dict[str, NonNegativeFloat] = field(default_factory=dict)

    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    learning_rate: PositiveFloat = 0.02
    backbone_rate: PositiveFloat = 1.0
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 1e-4
    clip_norm: PositiveFloat | None = None
    warmup_steps: CountOrZero = 1000
    decay: Literal["steps", "cosine"] = "steps"
    decay_at: tuple[Fraction, ...] = (2 / 3, 8 / 9)

    feature_cache: str | None = None
    feature_cache_gb: NonNegativeFloat = 20.0
    mirror_features: bool = False

    devices: Processes = 1
    images_per_pass: Rows | None = None
    workers: Processes = 4
    deterministic: bool = False
    log_every: PositiveInt = 1
    checkpoint_every: PositiveInt = 1000
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    evaluate_every: PositiveInt | None = None
    callbacks: tuple[NamedCallback, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.anchor_negative_iou > self.anchor_positive_iou:
            raise ValueError("anchor_negative_iou is above anchor_positive_iou")
        if self.mirror_features and not (self.stretch and all(side % 32 == 0 for side in self.crop or ())):
            raise ValueError(
                "mirror_features needs views without padding: set train.stretch, "
                "and make any train.crop a multiple of 32"
            )
        object.__setattr__(self, "loss_weights", dict.fromkeys(BUILT_IN_LOSSES, 1.0) | self.loss_weights)

    def steps_for(self, images: int) -> int:
        """`steps`, or without it `epochs` over this many images. Even a few take time to learn."""
        return self.steps or math.ceil(self.epochs * max(images, FEWEST_IMAGES) / self.batch_size)

    @property
    def length(self) -> int:
        """`steps`, which a run fills in once it has read its data."""
        assert self.steps is not None
        return self.steps

    def loss_weight(self, name: str) -> float:
        """What a loss counts for in the total. At 0 it is left out of the backward pass."""
        return self.loss_weights.get(name, 1.0)


@dataclass(frozen=True)
class GradientSettings:
    """Whether, and how, the head's losses reach the RPN through the proposals."""

    rule: str = "stop"
    options: dict[str, JsonValue] = field(default_factory=dict)
    paths: tuple[Literal["sampling", "targets", "objectness"], ...] = ("sampling", "targets")
    losses: tuple[str, ...] | None = None  # all
    regions: Literal["all", "foreground"] = "all"
    scale: float = 1.0
    ramp_steps: CountOrZero = 0
    clip: PositiveFloat | None = None
    control: Literal["none", "shuffled", "measure"] = "none"

    def __post_init__(self) -> None:
        if self.rule not in BUILT_IN_RULES and ":" not in self.rule:
            raise ValueError(
                f"rule is {self.rule!r}; use {', '.join(BUILT_IN_RULES)} or package.module:function"
            )
        if self.options and self.rule in BUILT_IN_RULES:
            raise ValueError("options are for a rule of your own")
        plain = [each for each in fields(self) if each.name != "options"]
        changed = [each.name for each in plain if getattr(self, each.name) != each.default]
        if changed and not self.live:
            raise ValueError(f"{', '.join(changed)} would do nothing with rule stop; set rule=exact")
        if self.losses == () or not self.scale:
            raise ValueError("with no losses or scale 0 nothing is carried; use rule stop for that")

    @property
    def live(self) -> bool:
        return self.rule != "stop"

    def lets_through(self, loss: str) -> bool:
        return self.losses is None or loss in self.losses


@dataclass(frozen=True)
class CutSettings(GradientSettings):
    """The same for the cut before a later stage. Autodiff is its one rule."""

    rule: Literal["stop", "exact"] = "stop"

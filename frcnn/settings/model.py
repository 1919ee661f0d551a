"""The `model` and `proposals` groups of settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from frcnn.settings.ranges import Channels, Count, Few, Rows, Side
from proposal import ProposalConfig

Fraction = Annotated[float, Field(ge=0, le=1)]
Lengths = Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=64)]

# The blocks in each stage, and whether they are bottlenecks.
RESNET_LAYOUTS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
}
DINOV2_WIDTHS = {"dinov2_small": 384, "dinov2_base": 768}
DINOV2_BLOCKS = 12
BACKBONE_STRIDES = (4, 8, 16, 32)
TILE_OVERLAP = 64  # pixels that neighbouring tiles share, at least


@dataclass(frozen=True)
class ModelSettings:
    """The architecture."""

    backbone: str = "resnet50"
    weights: str | None = None
    last_stride: Literal[16, 32] = 32
    frozen_stages: Annotated[int, Field(ge=0, le=5)] = 2
    dinov2_layers: Annotated[
        tuple[Annotated[int, Field(ge=1, le=DINOV2_BLOCKS)], ...], Field(min_length=1)
    ] = (6, 12)
    norm_epsilon: NonNegativeFloat = 1e-5
    neck: Literal["fpn", "simple", "single"] = "fpn"
    channels: Channels = 256
    neck_blocks: Annotated[int, Field(ge=0, le=64)] = 0
    anchor_sizes: tuple[Lengths, ...] = ((32,), (64,), (128,), (256,), (512,))
    anchor_ratios: Lengths = (0.5, 1.0, 2.0)
    round_anchors: bool = False
    anchor_stride: Literal["nominal", "fitted"] = "nominal"
    roi_size: Few = 7
    roi_samples: Few = 2
    roi_aligned: bool = True
    roi_canonical_size: PositiveFloat = 224.0
    roi_context: Annotated[float, Field(ge=0, le=4)] = 0.0
    roi_summary: bool = False
    head: Literal["mlp", "last_stage"] = "mlp"
    head_width: Side = 1024
    class_boxes: bool = True
    precision: Literal["float32", "mixed_bfloat16", "auto"] = "float32"

    def __post_init__(self) -> None:
        pretrained = (*RESNET_LAYOUTS, "vgg16", *DINOV2_WIDTHS)
        if self.backbone not in ("tiny", *pretrained) and ":" not in self.backbone:
            raise ValueError(
                f"backbone is {self.backbone!r}; use tiny, {', '.join(pretrained)} or package.module:function"
            )
        if self.weights and self.backbone not in pretrained:
            raise ValueError(
                f"weights are for pretrained backbones; set model.weights=null for backbone {self.backbone}"
            )
        if self.backbone in DINOV2_WIDTHS and self.neck == "fpn":
            raise ValueError(f"{self.backbone} gives a single map, so it needs neck simple or single")
        if list(self.dinov2_layers) != sorted(set(self.dinov2_layers)):
            raise ValueError(
                f"dinov2_layers is {list(self.dinov2_layers)}; give them in rising order, once each"
            )
        has_last_stage = self.backbone in RESNET_LAYOUTS or (self.backbone, self.roi_size) == ("vgg16", 7)
        if self.head == "last_stage" and (self.neck != "single" or not has_last_stage):
            raise ValueError(
                "head last_stage needs neck single and a ResNet backbone, or vgg16 with roi_size 7"
            )
        if len(self.anchor_sizes) != len(self.strides):
            raise ValueError(
                f"anchor_sizes needs one list for each of neck {self.neck}'s {len(self.strides)} level(s), "
                f"and has {len(self.anchor_sizes)}"
            )
        if len({len(sizes) for sizes in self.anchor_sizes}) > 1:
            raise ValueError(
                "anchor_sizes needs as many sizes on every level, because the levels share one RPN"
            )

    @property
    def backbone_stages(self) -> int:
        """How many maps the neck is given. Only an FPN can use one of stride 32."""
        return 4 if self.neck == "fpn" and self.last_stride == 32 else 3

    @property
    def strides(self) -> tuple[int, ...]:
        """Of the maps that the RPN reads."""
        return {"fpn": (*BACKBONE_STRIDES, 64), "simple": (8, 16, 32), "single": (16,)}[self.neck]


@dataclass(frozen=True)
class ProposalSettings:
    """The proposal layer in training. The `test` group has its own two limits."""

    pre_nms_top_n: Count = 2000
    post_nms_top_n: Rows = 1000
    iou_threshold: Fraction = 0.7
    min_size: NonNegativeFloat = 0.0
    backend: str = "auto"
    implementation: Literal["py_func", "graph"] = "py_func"
    source: Annotated[str, Field(min_length=1)] | None = None  # a run or a results file, in place of the RPN

    def __post_init__(self) -> None:
        self.config()  # which checks the back end's name

    @property
    def is_from_a_file(self) -> bool:
        return self.source is not None and self.source.lower().endswith(".json")

    def config(self) -> ProposalConfig:
        return ProposalConfig(
            self.pre_nms_top_n, self.post_nms_top_n, self.iou_threshold, self.min_size, self.backend
        )

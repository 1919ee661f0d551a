"""The `test` group of settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from frcnn.settings.model import Fraction
from frcnn.settings.ranges import Count, Few, Rows, Side, Tile

Scorer = Literal["hotcoco", "pycocotools"]


@dataclass(frozen=True)
class InferenceSettings:
    """How a trained detector is run on an image, and scored."""

    short_side: Side = 800
    max_side: Count = 1333
    stretch: bool = False
    tile: Tile | None = None
    pre_nms_top_n: Count = 1000
    post_nms_top_n: Rows = 1000
    head_passes: Few = 1
    min_score: Fraction = 0.05
    iou_threshold: Fraction = 0.5
    vote_iou: Annotated[float, Field(gt=0, lt=1)] | None = None
    max_detections: Count = 100
    scorer: Scorer = "hotcoco"

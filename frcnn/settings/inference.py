"""The `test` group of settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from frcnn.settings.model import Fraction
from frcnn.settings.ranges import Count, Few, Rows, Side, Tile

Scorer = Literal["hotcoco", "pycocotools"]

PROPOSALS_AN_OBJECT = 3  # with fewer, objects are lost


@dataclass(frozen=True)
class InferenceSettings:
    """How a trained detector is run on an image, and scored."""

    short_side: Side = 800
    """Images are scaled bilinearly to this short side."""
    max_side: Count = 1333
    """The scale is lowered if the long side would pass this."""
    stretch: bool = False
    """Round each scaled side to a multiple of 32."""
    tile: Tile | None = None
    """Run the backbone on [tiles](training.md#large-images) of at most this side, which is a multiple of
    32."""
    pre_nms_top_n: Count = 1000
    """How many anchors of each level go into NMS."""
    post_nms_top_n: Rows = 1000
    """How many proposals the head is given. Recall is always measured on up to 1,000."""
    head_passes: Few = 1
    """Each further pass runs the head again on its own boxes. That helps a briefly trained detector."""
    flip: bool = False
    """Average the head's outputs with those for the same regions of the mirrored image. It does nothing if
    `train.flip` is false. The backbone runs twice, unless `train.mirror_features` spares that."""
    min_score: Fraction = 0.05
    """The head must score a detection above this. With `model.refiner`, its final score may be lower."""
    iou_threshold: Fraction = 0.5
    """The threshold of the detections' NMS, within each class."""
    vote_iou: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Box voting: each kept box becomes the score-weighted mean of its class's candidates that overlap it
    this much."""
    max_detections: Count = 100
    """The most detections in a scored image. `detect` and `export` [keep all](export.md#counting), unless it
    is under 100 or is given to them."""
    scorer: Scorer = "hotcoco"
    """What computes COCO's 12 metrics. pycocotools, the reference, gives the same numbers more slowly."""

    def scale_for(self, size: Sequence[int]) -> float:
        """The factor by which an image of this size is scaled."""
        return min(self.short_side / min(size), self.max_side / max(size))

"""The detector's method, and the pieces that a method of one's own is built from. See docs/ideas.md.

Shapes use one letter for each dimension: B images, A anchors, R regions, G true boxes, C classes.
"""

from frcnn.batches.batch import Batch
from frcnn.method.detection import ScoredBoxes, score_boxes, suppress
from frcnn.method.hooks import Method
from frcnn.method.losses import mean_over_sample, smooth_l1
from frcnn.method.records import (
    BACKGROUND,
    IGNORED,
    Forward,
    HeadOutputs,
    Labels,
    Prediction,
    Pyramid,
    Sample,
    Stage,
)
from frcnn.method.targets import label_by_iou, sample
from frcnn.model.features import Features
from frcnn.model.first_stage import FirstStage, RPNOutputs
from frcnn.model.roi_align import Pooled

__all__ = [
    "BACKGROUND",
    "IGNORED",
    "Batch",
    "Features",
    "FirstStage",
    "Forward",
    "HeadOutputs",
    "Labels",
    "Method",
    "Pooled",
    "Prediction",
    "Pyramid",
    "RPNOutputs",
    "Sample",
    "ScoredBoxes",
    "Stage",
    "label_by_iou",
    "mean_over_sample",
    "sample",
    "score_boxes",
    "smooth_l1",
    "suppress",
]

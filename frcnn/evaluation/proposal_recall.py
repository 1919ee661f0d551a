"""How many objects the proposals cover, whatever their class."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from frcnn.data.records import Example
from frcnn.errors import InputError
from frcnn.evaluation.coco_metrics import defined_mean
from proposal.boxes import iou

LIMITS = (100, 300, 1000)
_THRESHOLDS = np.linspace(0.5, 0.95, 10, dtype=np.float32)


def proposal_recall(
    examples: Sequence[Example], proposals: Sequence[NDArray[np.float32]]
) -> dict[str, dict[str, float | None]]:
    """The share of objects that one of the first N proposals overlaps: at IoU 0.5, and over 0.5 to 0.95."""
    best = [np.zeros((0, len(LIMITS)), np.float32)]
    for example, boxes in zip(examples, proposals, strict=True):
        if not np.isfinite(boxes).all():
            raise InputError(f"the proposals on {example.name} are not finite: the model has diverged")
        overlap = iou(
            example.boxes[~example.crowd], np.asarray(boxes, np.float32).reshape(-1, 4)[: LIMITS[-1]]
        )
        best.append(np.stack([overlap[:, :limit].max(axis=1, initial=0) for limit in LIMITS], axis=1))
    covered = (np.concatenate(best)[..., None] >= _THRESHOLDS).astype(
        np.float64
    )  # (objects, limits, thresholds)
    return {
        "proposal_recall": {str(limit): defined_mean(covered[:, n, 0]) for n, limit in enumerate(LIMITS)},
        "proposal_AR": {str(limit): defined_mean(covered[:, n]) for n, limit in enumerate(LIMITS)},
    }

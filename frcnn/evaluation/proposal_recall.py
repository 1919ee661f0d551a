"""How many objects the proposals cover, whatever their class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.data.records import Example
from frcnn.errors import InputError
from frcnn.evaluation.coco_metrics import defined_mean
from proposal.boxes import Floats, iou

LIMITS = (10, 30, 100, 300, 1000)
REPORTED = (100, 300, 1000)
THRESHOLDS = np.linspace(0.5, 0.95, 10, dtype=np.float32)


class Coverage(NamedTuple):
    """The number of objects in each image, and how many one of its first N proposals overlaps."""

    objects: NDArray[np.int64]  # (images,)
    covered: NDArray[np.int64]  # (images, LIMITS, IoU 0.5 to 0.95)


def best_overlaps(example: Example, proposals: Floats, limits: Sequence[int]) -> Floats:
    """(objects, limits): each object's highest IoU with one of the first so many proposals."""
    if not np.isfinite(proposals).all():
        raise InputError(f"the proposals on {example.name} are not finite: the model has diverged")
    boxes = np.asarray(proposals, np.float32).reshape(-1, 4)[: max(limits)]
    overlap = iou(example.boxes[~example.crowd], boxes)
    return np.stack([overlap[:, :limit].max(axis=1, initial=0) for limit in limits], axis=1)


def is_covered(best: Floats) -> NDArray[np.bool_]:
    """Whether `best_overlaps` reach each of the THRESHOLDS, on one more axis."""
    return best[..., None] >= THRESHOLDS


def proposal_coverage(examples: Sequence[Example], proposals: Sequence[Floats]) -> Coverage:
    coverage = Coverage(
        np.zeros(len(examples), np.int64), np.zeros((len(examples), len(LIMITS), len(THRESHOLDS)), np.int64)
    )
    for image, (example, boxes) in enumerate(zip(examples, proposals, strict=True)):
        covered = is_covered(best_overlaps(example, boxes, LIMITS))
        coverage.objects[image] = len(covered)
        coverage.covered[image] = covered.sum(axis=0)
    return coverage


def proposal_recall(coverage: Coverage) -> dict[str, dict[str, float | None]]:
    """The share of objects that are covered: at IoU 0.5, and over 0.5 to 0.95."""
    shares = coverage.covered.sum(axis=0) / (coverage.objects.sum() or np.nan)
    rows = {str(limit): shares[LIMITS.index(limit)] for limit in REPORTED}
    return {
        "proposal_recall": {limit: defined_mean(row[:1]) for limit, row in rows.items()},
        "proposal_AR": {limit: defined_mean(row) for limit, row in rows.items()},
    }

"""Telling that the boxes of a results file are not COCO's (x, y, width, height) in pixels."""

import numpy as np
from numpy.typing import NDArray
from pycocotools.mask import iou

from frcnn.data.annotations import Annotations, looks_fractional, wrong_convention
from frcnn.evaluation.records import Results

_SAMPLE = 1000  # of the best detections


def wrong_form(results: Results, truth: Annotations) -> str | None:
    """What they look like. The ground truth has the last word, since a detection may leave its image."""
    bbox = results["bbox"]
    by_extent = wrong_convention(bbox, truth.sizes()[results["image"]])
    if looks_fractional(bbox) or not len(bbox) or (bbox[:, 2:] >= bbox[:, :2]).all(axis=1).mean() < 0.95:
        return by_extent
    best = results[np.argsort(-results["score"], kind="stable")[:_SAMPLE]]
    starts, ends = np.split(best["bbox"], 2, axis=1)
    as_given = _hits(best["bbox"], best["image"], truth)
    as_corners = _hits(np.hstack([starts, ends - starts]), best["image"], truth)
    if as_corners > 2 * as_given and (as_corners >= 2 or len(best) == 1):
        return (
            f"corners (xyxy), not [x, y, width, height]: {as_corners:,} of the best {len(best):,} lie on an "
            f"object when read so, and {as_given:,} as they are"
        )
    return None if as_given > as_corners else by_extent


def _hits(bbox: NDArray[np.float64], images: NDArray[np.int32], truth: Annotations) -> int:
    count = 0
    for image in np.unique(images):
        objects = truth.objects["bbox"][truth.objects["image"] == image]
        if len(objects):
            count += int((iou(bbox[images == image], objects, [0] * len(objects)).max(axis=1) >= 0.7).sum())
    return count

"""What a dataset holds: counts, box sizes, and how well anchors fit the boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.data.annotations import Annotations, clip_boxes
from frcnn.data.records import Category, Repair, Split
from proposal.boxes import base_anchors

PERCENTILES = (0, 5, 50, 95, 100)
OVERLAPS = (0.3, 0.5, 0.7)


class Inventory(NamedTuple):
    """The usable boxes of a split or of a bare annotation file, all in one table."""

    name: str
    classes: Sequence[Category]
    sizes: NDArray[np.float64]  # (images, 2) as (height, width); infinite where not known
    image: NDArray[np.int32]  # (N,)
    boxes: NDArray[np.float32]  # (N, 4)
    labels: NDArray[np.int32]  # (N,)
    crowd: NDArray[np.bool_]  # (N,)
    repairs: Sequence[Repair]


class AnchorPlan(NamedTuple):
    """A recipe's anchors, and the size at which it shows images."""

    strides: Sequence[int]
    sizes: Sequence[Sequence[float]]  # for each stride
    ratios: Sequence[float]
    short_side: float
    max_side: float


def inventory_of_split(split: Split) -> Inventory:
    examples = split.examples
    return Inventory(
        split.name,
        split.classes,
        np.array([example.size for example in examples], np.float64),
        np.repeat(np.arange(len(examples), dtype=np.int32), [len(example.boxes) for example in examples]),
        np.concatenate([example.boxes for example in examples]),
        np.concatenate([example.labels for example in examples]),
        np.concatenate([example.crowd for example in examples]),
        split.repairs,
    )


def inventory_of_file(annotations: Annotations) -> Inventory:
    boxes, usable, annotations = clip_boxes(annotations)
    objects = annotations.objects[usable]
    return Inventory(
        annotations.path.name,
        annotations.classes,
        annotations.sizes(),
        objects["image"],
        boxes[usable],
        objects["label"],
        objects["crowd"],
        annotations.repairs,
    )


def survey(inventory: Inventory, anchors: AnchorPlan) -> dict[str, Any]:
    """The figures that `frcnn check-data` prints for one split."""
    counts = np.bincount(inventory.labels, minlength=len(inventory.classes)).tolist()
    boxes, image = inventory.boxes[~inventory.crowd].astype(np.float64), inventory.image[~inventory.crowd]
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    per_image = np.bincount(image, minlength=len(inventory.sizes))
    small, medium, large = np.histogram(width * height, [0, 32**2, 96**2, np.inf])[0].tolist()

    known = np.isfinite(inventory.sizes[image, 0])
    sizes = inventory.sizes[image[known]]
    scale = np.minimum(anchors.short_side / sizes.min(axis=1), anchors.max_side / sizes.max(axis=1))[:, None]
    overlap = best_anchor_overlap(boxes[known] * scale, sizes * scale, anchors)
    return {
        "images": len(inventory.sizes),
        "boxes": len(inventory.boxes),
        "crowd_boxes": int(inventory.crowd.sum()),
        "empty_images": int((per_image == 0).sum()),
        "most_in_one_image": int(per_image.max()),
        "classes": {category.name: count for category, count in zip(inventory.classes, counts, strict=True)},
        "box_sizes": {"small": small, "medium": medium, "large": large},
        "box_side": _spread(np.sqrt(width * height)),
        "box_side_in_training": _spread(np.sqrt(width * height)[known] * scale[:, 0]),
        "box_ratio": _spread(height / width),
        "anchor_coverage": {str(least): float((overlap >= least).mean()) for least in OVERLAPS}
        if known.any()
        else None,
        "repairs": [
            {"what": what, "count": len(records), "records": list(records)}
            for what, records in inventory.repairs
        ],
    }


def best_anchor_overlap(
    boxes: NDArray[np.float64], sizes: NDArray[np.float64], anchors: AnchorPlan
) -> NDArray[np.float64]:
    """Each box's highest IoU with any anchor of an image of its row in `sizes`.

    Of the anchors of one shape, the one whose centre is nearest overlaps most, so no grid need be built.
    """
    centres, areas = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    best = np.zeros(len(boxes))
    for stride, level_sizes in zip(anchors.strides, anchors.sizes, strict=True):
        nearest = np.minimum(np.rint(centres / stride), np.ceil(sizes[:, ::-1] / stride) - 1) * stride
        for anchor in base_anchors(level_sizes, anchors.ratios):
            sides = np.minimum(boxes[:, 2:], nearest + anchor[2:]) - np.maximum(
                boxes[:, :2], nearest + anchor[:2]
            )
            inter = np.maximum(sides, 0).prod(axis=1)
            best = np.maximum(best, inter / (areas + (anchor[2:] - anchor[:2]).prod() - inter))
    return best


def _spread(values: NDArray[np.float64]) -> dict[str, float] | None:
    if len(values) == 0:
        return None
    return dict(zip(map(str, PERCENTILES), np.percentile(values, PERCENTILES).round(2).tolist(), strict=True))

"""Which objects the proposals cover, and how those that come near an object miss it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.data.records import Split
from frcnn.evaluation.proposal_recall import THRESHOLDS, best_overlaps, is_covered
from frcnn.evaluation.records import to_bbox
from proposal.boxes import Floats, area, iou

NUMBERS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's, by the box's area
NEAR = 0.3  # from this IoU, a proposal is taken to be meant for the object
BEST = 20  # of each image's proposals, for their shape


class Quality(NamedTuple):
    """Figures of a split's N objects, and of the M among its best proposals that are near one."""

    image: NDArray[np.int64]  # (N,)
    label: NDArray[np.int64]
    boxes: Floats  # (N, 4)
    given: Floats  # (N,), the best IoU among the proposals that the head is given
    by_number: Floats  # (N, NUMBERS), and among the first so many
    near_iou: Floats  # (M,)
    near_sides: Floats  # (M, 2), the proposal's width and height over the object's


def measure(split: Split, given: Sequence[Floats], many: Sequence[Floats]) -> Quality:
    """Each image's proposals are best first, in its own pixels."""
    rows = []
    for image, (example, boxes, more) in enumerate(zip(split.examples, given, many, strict=True)):
        by_number = best_overlaps(example, more, NUMBERS)
        objects = example.boxes[~example.crowd]
        overlaps = iou(objects, boxes[:BEST])
        near = np.flatnonzero(overlaps.max(axis=0, initial=0) >= NEAR)
        meant = overlaps[:, near].argmax(axis=0) if len(near) else near
        rows.append(
            (
                np.full(len(objects), image),
                example.labels[~example.crowd],
                objects,
                best_overlaps(example, boxes, [len(boxes)])[:, 0],
                by_number,
                overlaps[meant, near],
                (boxes[near, 2:] - boxes[near, :2]) / (objects[meant, 2:] - objects[meant, :2]),
            )
        )
    return Quality(*map(np.concatenate, zip(*rows, strict=True)))


def summarize(quality: Quality, split: Split) -> dict[str, Any]:
    """All but `by_number` are of the proposals that the head is given."""
    areas = area(quality.boxes)
    return _recall(quality.given) | {
        "near_iou": _median(quality.near_iou),
        "near_width": _median(quality.near_sides[:, 0]),
        "near_height": _median(quality.near_sides[:, 1]),
        "by_number": {str(n): _recall(best) for n, best in zip(NUMBERS, quality.by_number.T, strict=True)},
        "by_iou": {f"{least:.2f}": _share(quality.given >= least) for least in THRESHOLDS},
        "by_size": {
            name: _recall(quality.given[(areas >= low) & (areas < high)])
            for name, (low, high) in SIZES.items()
        },
        "by_class": {
            split.classes[label].name: _recall(quality.given[quality.label == label])
            for label in np.unique(quality.label)
        },
    }


def uncovered(quality: Quality, split: Split) -> list[dict[str, Any]]:
    """The objects that no proposal for the head overlaps at IoU 0.5."""
    return [
        {
            "image_id": split.examples[quality.image[row]].id,
            "file_name": split.examples[quality.image[row]].name,
            "category_name": split.classes[quality.label[row]].name,
            "bbox": to_bbox(quality.boxes[row])[0].round(3).tolist(),
            "best_iou": round(float(quality.given[row]), 3),
        }
        for row in np.flatnonzero(quality.given < THRESHOLDS[0])
    ]


def _recall(best: Floats) -> dict[str, Any]:
    covered = is_covered(best)
    return {
        "objects": len(best),
        "recall": _share(covered[:, 0]),
        "recall75": _share(covered[:, 5]),
        "AR": _share(covered),
    }


def _share(covered: NDArray[np.bool_]) -> float | None:
    return float(covered.mean()) if covered.size else None


def _median(values: Floats) -> float | None:
    return float(np.median(values)) if values.size else None

"""COCO's metrics, by hotcoco or by pycocotools, on records rebuilt so that none of their traps can spring."""

import contextlib
import io
from typing import Any, NamedTuple

import hotcoco
import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from frcnn.data.annotations import Annotations
from frcnn.data.records import Objects
from frcnn.evaluation.matching import image_ranks
from frcnn.evaluation.records import Results, columns

MAX_DETECTIONS = 100  # of one class in one image
AT_50, AT_75 = 0, 5  # positions among the IoU thresholds 0.50, 0.55, ..., 0.95
SIZES = {"small": 1, "medium": 2, "large": 3}


class Curves(NamedTuple):
    """NaN wherever a class has no true box of that size."""

    precision: NDArray[np.float64]  # (classes, 10 IoU thresholds, 101 recalls, 4 sizes with "all" first)
    recall: NDArray[np.float64]  # (classes, 10 IoU thresholds, 4 sizes, 3 limits on detections)


def hotcoco_curves(matched: hotcoco.COCOeval) -> Curves:
    """Precision and recall of every class, from an `evaluator` that has evaluated."""
    matched.accumulate()
    return _curves(matched.eval or {})


def pycocotools_curves(truth: Annotations, results: Results) -> Curves:
    """The same, from the reference."""
    classes = len(truth.classes)
    curves = Curves(np.full((classes, 10, 101, 4), np.nan), np.full((classes, 10, 4, 3), np.nan))
    ranks = image_ranks(truth)
    # Classes are independent. One at a time, on just the images that have it, takes less time and memory.
    for label in np.unique(truth.objects["label"]):
        objects, found = truth.objects[truth.objects["label"] == label], results[results["label"] == label]
        objects["image"], found["image"] = ranks[objects["image"]], ranks[found["image"]]
        (curves.precision[label],), (curves.recall[label],) = _one_class(objects, found)
    return curves


def summarize(curves: Curves) -> dict[str, float | None]:
    """The 12 metrics, None where they are undefined."""
    precision, recall = curves
    return {
        "AP": defined_mean(precision[..., 0]),
        "AP50": defined_mean(precision[:, AT_50, :, 0]),
        "AP75": defined_mean(precision[:, AT_75, :, 0]),
        **{f"AP{size}": defined_mean(precision[..., index]) for size, index in SIZES.items()},
        **{f"AR{limit}": defined_mean(recall[:, :, 0, index]) for index, limit in enumerate((1, 10, 100))},
        **{f"AR{size}": defined_mean(recall[:, :, index, -1]) for size, index in SIZES.items()},
    }


def defined_mean(values: NDArray[np.float64]) -> float | None:
    """The mean of the values that are not NaN, or None if there are none."""
    defined = values[~np.isnan(values)]
    # pycocotools adds an epsilon to a denominator, which leaves a perfect score at 0.9999999999999998.
    return round(float(defined.mean()), 14) if defined.size else None


def _one_class(objects: Objects, found: Results) -> Curves:
    images = np.union1d(objects["image"], found["image"]).tolist()
    truth = [
        {"image_id": image, "bbox": bbox, "area": area, "iscrowd": int(crowd)}
        for image, bbox, area, crowd in columns(objects, "image", "bbox", "area", "crowd")
    ]
    detections = [
        {"image_id": image, "bbox": bbox, "area": bbox[2] * bbox[3], "score": score}
        for image, bbox, score in columns(found, "image", "bbox", "score")
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_indexed(images, truth), _indexed(images, detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
    return _curves(evaluation.eval)


def _curves(accumulated: dict[str, Any]) -> Curves:
    precision = np.moveaxis(accumulated["precision"][..., -1], 2, 0)
    recall = np.moveaxis(accumulated["recall"], 1, 0)
    return Curves(np.where(precision < 0, np.nan, precision), np.where(recall < 0, np.nan, recall))


def _indexed(images: list[int], records: list[dict[str, Any]]) -> COCO:
    for number, record in enumerate(records, 1):  # from 1, since id 0 means "unmatched"
        record.update(id=number, category_id=1)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": id_} for id_ in images],
        "categories": [{"id": 1}],
        "annotations": records,
    }
    coco.createIndex()
    return coco

"""What a detector gets wrong, at IoU 0.5: TIDE's kinds of error, and what remains at the best threshold."""

from typing import Any, NamedTuple

import hotcoco
import numpy as np
from numpy.typing import NDArray
from pycocotools.mask import iou

from frcnn.data.annotations import Annotations
from frcnn.evaluation.matching import evaluator, image_ranks, matches_at_half
from frcnn.evaluation.records import Results, rows_by_image

# By the names that the TIDE paper gives them (Bolya et al., 2020).
ERRORS = {
    "Cls": "class",
    "Loc": "place",
    "Both": "both",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "missed",
}
WORST_IMAGES = 12

Mask = NDArray[np.bool_]


class Mistakes(NamedTuple):
    """All but `errors` count only the detections that score `threshold` or more."""

    errors: dict[str, float]  # the AP50 that would be gained by mending each kind alone
    threshold: float | None  # of the best F1 over all classes together; None if no detection counts
    right: Mask  # for each detection. One on a crowd is neither right nor wrong.
    wrong: Mask
    missed: Mask  # for each object
    confusion: NDArray[np.int64]  # (true class, detected class), each with the unmatched last


def find_mistakes(truth: Annotations, results: Results, matched: hotcoco.COCOeval) -> Mistakes:
    """`matched` is their `evaluator`, evaluated."""
    tide = matched.tide_errors()
    counted, object_of = matches_at_half(matched, len(results))

    lost = dict(tide["delta_ap"])
    if wholly_missed := _wholly_missed(truth, results[counted & (object_of < 0)], results["label"]):
        # Mended, such a class has no objects, and leaves the mean. hotcoco keeps it there, at 0.
        classes = len(np.unique(truth.objects["label"][~truth.objects["crowd"]]))
        mended = (tide["ap_base"] + lost["Miss"]) * classes / max(classes - wholly_missed, 1)
        lost["Miss"] = (mended if wholly_missed < classes else 1) - tide["ap_base"]

    missed = ~truth.objects["crowd"]
    threshold = _best_threshold(results["score"][counted], object_of[counted] >= 0, int(missed.sum()))
    # Matching goes from the best score down, so dropping the lower ones changes no match above them.
    kept = counted & (results["score"] >= (np.inf if threshold is None else threshold))
    right = kept & (object_of >= 0)
    missed[object_of[right]] = False
    wrong = kept & ~right
    errors = {kind: round(lost[kind], 14) for kind in ERRORS}
    return Mistakes(errors, threshold, right, wrong, missed, _confusion(truth, results, right, wrong, missed))


def describe_mistakes(truth: Annotations, results: Results, mistakes: Mistakes) -> dict[str, Any]:
    """Their part of metrics.json."""
    right, wrong, missed = (int(mask.sum()) for mask in (mistakes.right, mistakes.wrong, mistakes.missed))
    names = [*(category.name for category in truth.classes), None]
    cells = sorted(np.argwhere(mistakes.confusion).tolist(), key=lambda cell: -mistakes.confusion[*cell])
    return {
        "errors": mistakes.errors,
        "best_f1": {
            "threshold": mistakes.threshold,
            "F1": 2 * right / (2 * right + wrong + missed),
            "precision": right / max(right + wrong, 1),
            "recall": right / (right + missed),
        },
        "confusion": [
            {"true": names[row], "detected": names[column], "count": int(mistakes.confusion[row, column])}
            for row, column in cells
        ],
        "worst_images": [
            {"id": truth.images[image].id, "name": truth.images[image].file_name} | counts
            for image, counts in worst_images(truth, results, mistakes).items()
        ],
    }


def worst_images(truth: Annotations, results: Results, mistakes: Mistakes) -> dict[int, dict[str, int]]:
    """The counts of the images with the most mistakes, by their position, worst first."""
    missed, wrong = (
        np.bincount(images, minlength=len(truth.images)).tolist()
        for images in (truth.objects["image"][mistakes.missed], results["image"][mistakes.wrong])
    )
    total = np.add(missed, wrong)
    worst = np.argsort(-total, kind="stable")[:WORST_IMAGES].tolist()
    return {image: {"missed": missed[image], "wrong": wrong[image]} for image in worst if total[image]}


def _confusion(
    truth: Annotations, results: Results, right: Mask, wrong: Mask, missed: Mask
) -> NDArray[np.int64]:
    """The right detections make the diagonal. The wrong ones then take missed objects, of any class."""
    rest = evaluator(truth.objects[missed], results[wrong], image_ranks(truth), len(truth.classes))
    matrix = rest.confusion_matrix(iou_thr=0.5, max_det=max(int(wrong.sum()), 1))["matrix"].astype(np.int64)
    return matrix + np.diag(np.bincount(results["label"][right], minlength=len(matrix)))


def _wholly_missed(truth: Annotations, unmatched: Results, detected: NDArray[np.int32]) -> int:
    """How many classes are never detected, and have no object that is taken for another class."""
    objects = truth.objects[~truth.objects["crowd"]]
    classes = set(np.setdiff1d(objects["label"], detected).tolist())
    if not classes:
        return 0
    images = np.intersect1d(objects["image"][np.isin(objects["label"], list(classes))], unmatched["image"])
    unmatched = unmatched[np.isin(unmatched["image"], images)]
    objects_in, found_in = rows_by_image(objects), rows_by_image(unmatched)
    for image in images.tolist():
        here, found = objects[objects_in[image]], unmatched[found_in[image]]
        overlap = iou(found["bbox"], here["bbox"], [0] * len(here))
        same = found["label"][:, None] == here["label"]
        own, other = (overlap * same).max(axis=1), overlap * ~same
        # TIDE asks first whether a detection is misplaced on an object of its own class.
        is_misnamed = ((own < 0.1) | (own > 0.5)) & (other.max(axis=1) >= 0.5)
        classes -= set(here["label"][other.argmax(axis=1)[is_misnamed]].tolist())
    return len(classes)


def _best_threshold(scores: NDArray[np.float64], hits: Mask, objects: int) -> float | None:
    """The threshold with the best F1.

    Of equally good ones, as when nothing is right, that which keeps about a detection for each object.
    """
    if not len(scores):
        return None
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # a threshold cannot part equal scores
    f1 = 2 * np.cumsum(hits[order])[ends] / (ends + 1 + objects)
    best = ends[f1 == f1.max()]
    return float(scores[order[best[np.abs(best + 1 - objects).argmin()]]])

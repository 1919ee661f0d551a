"""What an evaluation would have scored on other draws of its images.

A draw gives each image a weight: the number of times that it was drawn. Matching is done once, since it never
looks beyond an image, and then all draws are scored together.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from frcnn.data.annotations import Annotations
from frcnn.data.formats.coco import read_coco
from frcnn.evaluation.coco_metrics import AT_50, AT_75, MAX_DETECTIONS, SIZES
from frcnn.evaluation.matching import evaluator, image_ranks
from frcnn.evaluation.proposal_recall import LIMITS, Coverage
from frcnn.evaluation.records import Results
from frcnn.evaluation.report import COVERAGE
from frcnn.evaluation.results import read_results

Weights = NDArray[np.int32]  # (images, draws)
Scores = NDArray[np.float64]  # (draws,), NaN for a draw that holds nothing to find

_RECALLS = np.linspace(0, 1, 101)


class _Definition(NamedTuple):
    size: int = 0  # position among COCO's ranges of area
    limit: int = MAX_DETECTIONS
    threshold: int | None = None  # position among the IoU thresholds; None for their mean


COCO_METRICS = {
    "AP": _Definition(),
    "AP50": _Definition(threshold=AT_50),
    "AP75": _Definition(threshold=AT_75),
    **{f"AR{limit}": _Definition(limit=limit) for limit in (1, 10, 100)},
    **{f"{kind}{size}": _Definition(size=index) for kind in ("AP", "AR") for size, index in SIZES.items()},
}


class Evidence(NamedTuple):
    """What an evaluation's metrics follow from."""

    truth: Annotations
    results: Results
    coverage: Coverage | None


class Matches(NamedTuple):
    """One class's detections, best first. One that is neither right nor wrong is ignored."""

    objects: NDArray[np.int64]  # (images,) how many there are to find
    image: NDArray[np.int64]  # (detections,)
    right: NDArray[np.bool_]  # (IoU thresholds, detections)
    wrong: NDArray[np.bool_]


def read_evidence(folder: Path) -> Evidence | None:
    """None if the folder no longer has it."""
    if not ((folder / "truth.json").exists() and (folder / "detections.json").exists()):
        return None
    file, coverage = read_coco(folder / "truth.json"), None
    if (folder / COVERAGE).exists():
        counts = json.loads((folder / COVERAGE).read_bytes())
        coverage = Coverage(np.array(counts["objects"]), np.array(counts["covered"]))
    return Evidence(file.annotations, read_results(folder / "detections.json", file)[0], coverage)


def draw_images(images: int, draws: int, seed: int = 0) -> Weights:
    """With replacement, as many as there are."""
    counts = np.random.default_rng(seed).multinomial(images, np.full(images, 1 / images), draws)
    return np.ascontiguousarray(counts.T, np.int32)


def coco_scores(evidence: Evidence, key: str, weights: Weights, class_name: str | None = None) -> Scores:
    """One of COCO_METRICS, over all classes or for one."""
    truth, total, classes = evidence.truth, np.zeros(weights.shape[1]), np.zeros(weights.shape[1])
    ranks, function = image_ranks(truth), average_precision if key.startswith("AP") else _average_recall
    for label in np.unique(truth.objects["label"]):
        if class_name in (None, truth.classes[label].name):
            matches = _matches(evidence, ranks, label, COCO_METRICS[key])
            present = matches.objects @ weights > 0
            total += function(matches, weights) * present
            classes += present
    return total / np.where(classes > 0, classes, np.nan)


def proposal_scores(coverage: Coverage, key: str, limit: int, weights: Weights) -> Scores:
    """proposal_recall or proposal_AR."""
    covered = coverage.covered[:, LIMITS.index(limit)]
    objects = coverage.objects @ weights
    found = covered[:, 0] if key == "proposal_recall" else covered.mean(axis=1)
    return found @ weights / np.where(objects > 0, objects, np.nan)


def average_precision(matches: Matches, weights: Weights) -> Scores:
    """COCO's: the mean, over 101 recalls, of the best precision at that recall or more."""
    images, draws = weights.shape
    objects = np.maximum(matches.objects @ weights, 1)[:, None]
    needed = np.floor(_RECALLS * objects).astype(np.int64)  # (draws, recalls) right detections
    needed += needed / objects < _RECALLS
    # Shifting each draw's counts past the one before lets a single search serve them all.
    shift = np.arange(draws)[:, None] * (objects.max() + 1)
    total = np.zeros(draws)
    for right, wrong in zip(matches.right, matches.wrong, strict=True):
        # Precision peaks only at right detections, so the wrong ones between two of them are just counted.
        hits = int(right.sum())
        gaps = (np.ones(wrong.sum(), np.int32), (np.cumsum(right)[wrong], matches.image[wrong]))
        false = np.cumsum((sparse.csr_array(gaps, (hits + 1, images)) @ weights)[:hits], 0, np.int32)
        true = np.cumsum(weights[matches.image[right]], 0, np.int32)  # (hits, draws)
        best = np.zeros((hits + 1, draws))  # the last row is for recalls that are never reached
        np.maximum.accumulate((true / np.maximum(true + false, 1))[::-1], out=best[:hits][::-1])
        reached = np.searchsorted((true.T + shift).ravel(), needed + shift) - hits * np.arange(draws)[:, None]
        total += np.take_along_axis(best.T, reached, axis=1).mean(axis=1)
    return total / len(matches.right)


def _average_recall(matches: Matches, weights: Weights) -> Scores:
    found = np.bincount(matches.image, matches.right.mean(axis=0), len(weights))
    return found @ weights / np.maximum(matches.objects @ weights, 1)


def _matches(evidence: Evidence, ranks: NDArray[np.intp], label: int, definition: _Definition) -> Matches:
    truth, results, _ = evidence
    objects, found = truth.objects[truth.objects["label"] == label], results[results["label"] == label]
    objects["label"], found["label"] = 0, 0
    matched = evaluator(objects, found, ranks, 1)
    wanted = matched.params
    wanted.area_rng, wanted.area_rng_lbl = [wanted.area_rng[definition.size]], ["all"]
    wanted.max_dets = [definition.limit]
    if definition.threshold is not None:
        wanted.iou_thrs = [wanted.iou_thrs[definition.threshold]]
    matched.evaluate()
    cells = sorted(filter(None, matched.eval_imgs), key=lambda cell: cell["image_id"])
    images = np.argsort(ranks)[[cell["image_id"] for cell in cells]]
    counts = np.zeros(len(ranks), np.int64)
    counts[images] = [cell["gtIgnore"].count(False) for cell in cells]
    order = np.argsort([-score for cell in cells for score in cell["dtScores"]], kind="stable")
    found_one, ignored = (
        np.hstack([np.array(cell[key], bool) for cell in cells])[:, order]
        for key in ("dtMatched", "dtIgnore")
    )
    image = np.repeat(images, [len(cell["dtScores"]) for cell in cells])[order]
    return Matches(counts, image, found_one & ~ignored, ~found_one & ~ignored)

"""Scoring a split's detections, saving the evidence, and showing the result."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.data.annotations import Annotations
from frcnn.data.records import Split
from frcnn.detections import Detections
from frcnn.errors import InputError
from frcnn.evaluation.coco_metrics import AT_50, MAX_DETECTIONS, Curves, coco_curves, defined_mean, summarize
from frcnn.evaluation.proposal_recall import proposal_recall
from frcnn.evaluation.records import Results, results_json, results_of, truth_json, truth_of
from frcnn.evaluation.voc_metrics import voc_ap
from frcnn.files import write_text

Metrics = dict[str, Any]
Proposals = Sequence[NDArray[np.float32]]  # (R, 4) for each example, best first


class Scored(NamedTuple):
    """Metrics, with what they were computed from."""

    metrics: Metrics
    truth: Annotations
    curves: Curves


def score(split: Split, detections: Sequence[Detections], proposals: Proposals | None = None) -> Metrics:
    """The metrics for one entry of `detections` an example, in the example's own pixels. Writes nothing."""
    return _score_split(split, results_of(split, detections), proposals).metrics


def evaluate(
    split: Split, detections: Sequence[Detections], proposals: Proposals | None, out: Path
) -> Metrics:
    """`score`, with the detections, the metrics, the scored truth and a plot saved in the folder `out`."""
    results = results_of(split, detections)
    # First, so that hours of inference outlive anything that goes wrong in scoring.
    write_json(out / "detections.json", results_json(truth_of(split), results))
    scored = _score_split(split, results, proposals)
    save_scores(scored, out)
    return scored.metrics


def score_results(truth: Annotations, results: Results) -> Scored:
    """COCO's metrics, and VOC's for truth that came from VOC files."""
    curves = coco_curves(truth, results)
    countable = truth.objects[~truth.objects["crowd"]]
    counts = np.bincount(countable["label"], minlength=len(truth.classes)).tolist()
    per_class = [
        {"boxes": count, "AP": defined_mean(precision[..., 0]), "AP50": defined_mean(precision[AT_50, :, 0])}
        for count, precision in zip(counts, curves.precision, strict=True)
    ]
    metrics: Metrics = summarize(curves)
    if truth.pascal:
        voc = np.full((len(truth.classes), 2), np.nan)
        for label in range(len(truth.classes)):
            voc[label] = voc_ap(
                truth.objects[truth.objects["label"] == label], results[results["label"] == label]
            )
        for column, key in enumerate(("VOC_11point", "VOC_area")):
            metrics[key] = defined_mean(voc[:, column])
            for row, values in zip(per_class, voc, strict=True):
                row[key] = defined_mean(values[column : column + 1])
    metrics |= {"images": len(truth.images), "detections": len(results), "per_class": {}}
    for category, row in zip(truth.classes, per_class, strict=True):
        metrics["per_class"].setdefault(category.name, row)  # imported weights can have many slots called N/A
    metrics["notes"] = _caveats(truth, results)
    return Scored(metrics, truth, curves)


def save_scores(scored: Scored, out: Path) -> None:
    """Write metrics.json and, where there was something to score, truth.json and precision_recall.png."""
    write_json(out / "metrics.json", scored.metrics, indent=2)
    truth, plot = out / "truth.json", out / "precision_recall.png"
    if scored.metrics["AP"] is None:
        for stale in (truth, plot):  # an earlier evaluation's would pass for this one's
            stale.unlink(missing_ok=True)
        return
    from frcnn.evaluation.plots import plot_precision_recall  # matplotlib takes half a second to import

    write_json(truth, truth_json(scored.truth))
    plot_precision_recall(scored.curves, scored.truth.classes, plot)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    """Write the whole file or none of it."""
    try:
        write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None


def format_metrics(metrics: Metrics) -> str:
    """The metrics as tables for the screen, followed by their notes. An undefined one is a dash."""
    if metrics["AP"] is None:
        return "\n".join(metrics["notes"])
    lines = [f"{metrics['detections']:,} detections on {metrics['images']:,} images"]
    for keys in ("AP AP50 AP75 APsmall APmedium APlarge", "AR1 AR10 AR100 ARsmall ARmedium ARlarge"):
        lines += ["".join(f"{key:>10}" for key in keys.split())]
        lines += ["".join(f"{_cell(metrics[key]):>10}" for key in keys.split())]
    lines.append("")
    if "VOC_area" in metrics:
        lines.append(
            f"Pascal VOC mAP: {_cell(metrics['VOC_11point'])} (11-point), {_cell(metrics['VOC_area'])} (area)"
        )
    if "proposal_recall" in metrics:
        recalls = ", ".join(
            f"{_cell(value)} in {limit}" for limit, value in metrics["proposal_recall"].items()
        )
        lines.append(f"Proposal recall at IoU 0.5: {recalls}")

    rows = {name: row for name, row in metrics["per_class"].items() if row["AP"] is not None}
    width = max(map(len, [*rows, "class"]))
    lines += [""] * bool(lines[-1]) + [f"{'class':<{width}}{'boxes':>8}{'AP':>8}{'AP50':>8}"]
    for name, row in rows.items():
        lines.append(f"{name:<{width}}{row['boxes']:>8,}{_cell(row['AP']):>8}{_cell(row['AP50']):>8}")
    return "\n".join(lines + metrics["notes"])


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _score_split(split: Split, results: Results, proposals: Proposals | None) -> Scored:
    scored = score_results(truth_of(split), results)
    if proposals is not None:
        scored.metrics.update(proposal_recall(split.examples, proposals))
    return scored


def _caveats(truth: Annotations, results: Results) -> list[str]:
    objects = truth.objects[~truth.objects["crowd"]]
    if len(objects) == 0:
        lacking = "boxes of these classes" if truth.annotated else "annotations"
        return [f"'{truth.path}' has no {lacking}, so its {len(results):,} detections are not scored."]
    most = np.unique(objects[["image", "label"]], return_counts=True)[1].max()
    if most > MAX_DETECTIONS:
        return [
            f"An image has {most:,} objects of one class, and COCO's metrics count only the best "
            f"{MAX_DETECTIONS} detections of a class in an image, so even a perfect detector scores below 1."
        ]
    return []

"""Scoring a COCO results file against a COCO annotation file, with no model and no images."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter
from typing_extensions import TypedDict

from frcnn.data.annotations import Annotations, Id, wrong_convention
from frcnn.data.coco import Bbox, CocoFile, read_coco, read_json
from frcnn.data.records import Repair
from frcnn.errors import InputError
from frcnn.evaluation.records import RESULT, Results, columns, truth_json
from frcnn.evaluation.report import Metrics, save_scores, score_results, write_json


class _Detection(TypedDict):
    image_id: Id
    category_id: Id
    bbox: Bbox
    score: FiniteFloat


def score_files(annotations: Path, detections: Path, out: Path | None = None) -> Metrics:
    """The metrics, whose `notes` list the repairs.

    They are saved in `out` with the scored truth and a plot. Without `out`, only a truth that needed repair
    is saved, beside the detections.
    """
    file = read_coco(annotations)
    truth = file.annotations
    if not truth.annotated:
        raise InputError(f"{annotations}: there are no annotations in it to score against")
    results, copies = _read_results(detections, file)
    notes = [f"{annotations.name}: {repair}" for repair in truth.repairs]
    if copies:
        notes.append(f"{detections.name}: {Repair('copies of the dropped boxes left out too', copies)}")
    if problem := wrong_convention(results["bbox"], truth.sizes()[results["image"]]):
        notes.append(f"{detections.name}: the boxes were scored as given, but look like {problem}")

    scored = score_results(truth, results)
    scored.metrics["notes"] += notes
    if out is not None:
        for name in ("truth.json", "metrics.json"):
            if (out / name).resolve() in (annotations.resolve(), detections.resolve()):
                raise InputError(f"saving in {out} would overwrite the input {name}: choose another folder")
        save_scores(scored, out)
    elif truth.repairs:
        scored.metrics["notes"].append(_save_beside(truth, detections))
    return scored.metrics


def _save_beside(truth: Annotations, detections: Path) -> str:
    path = detections.with_suffix(".scored-truth.json")
    if path.resolve() == truth.path.resolve():
        return "Give --out to save the truth as it was scored."
    try:
        write_json(path, truth_json(truth))
    except InputError as error:  # a read-only folder is no reason to withhold the score
        return f"{error}. Give --out to save the truth as it was scored."
    return f"The truth as it was scored is saved in {path}"


def _read_results(path: Path, file: CocoFile) -> tuple[Results, list[str]]:
    """The detections, and which were left out as copies of true boxes without area."""
    schema: TypeAdapter[list[_Detection]] = TypeAdapter(Annotated[list[_Detection], Field(fail_fast=True)])
    expected = "COCO results, a list of objects with image_id, category_id, bbox and score"
    dropped = {
        (image, label, *bbox) for image, label, bbox in columns(file.dropped, "image", "label", "bbox")
    }
    rows, copies = [], []
    for number, row in enumerate(read_json(path, schema, expected)):
        image, label = file.image_index.find(row["image_id"]), file.class_index.find(row["category_id"])
        if image is None or label is None:
            what = f"image_id {row['image_id']!r}" if image is None else f"category_id {row['category_id']!r}"
            raise InputError(f"{path}: [{number}] has {what}, which is not in {file.annotations.path}")
        if (
            image,
            label,
            *row["bbox"],
        ) in dropped:  # or the truth, scored against itself, would fall short of 1
            copies.append(f"[{number}]")
        elif min(row["bbox"][2:]) < 0:  # pycocotools would ignore it, not count it as wrong
            raise InputError(f"{path}: [{number}].bbox is {row['bbox']}, whose width or height is negative")
        else:
            rows.append((image, label, row["bbox"], row["score"]))
    return np.array(rows, RESULT), copies

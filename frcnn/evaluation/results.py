"""Scoring a COCO results file against a COCO annotation file, with no model and no images."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter
from typing_extensions import TypedDict

from frcnn.data.annotations import Id, wrong_convention
from frcnn.data.coco import Bbox, CocoFile, read_coco, read_json
from frcnn.errors import InputError
from frcnn.evaluation.records import RESULT, Results, columns
from frcnn.evaluation.report import Metrics, save_scores, score_results


class _Detection(TypedDict):
    image_id: Id
    category_id: Id
    bbox: Bbox
    score: FiniteFloat


def score_files(annotations: Path, detections: Path, out: Path | None = None) -> Metrics:
    """The metrics, whose `notes` list the repairs. With `out`, they are saved there with the scored truth."""
    file = read_coco(annotations)
    truth = file.annotations
    if not truth.annotated:
        raise InputError(f"{annotations}: there are no annotations in it to score against")
    results = _read_results(detections, file)
    notes = [f"{annotations.name}: {repair}" for repair in truth.repairs]

    # A copy of a box that was dropped from the truth would otherwise count as a false alarm.
    dropped = set(map(repr, columns(file.dropped, "image", "label", "bbox")))
    suspects = np.flatnonzero((results["bbox"][:, 2:] <= 0).any(axis=1))
    copies = [
        n
        for n, row in zip(suspects, columns(results[suspects], "image", "label", "bbox"), strict=True)
        if repr(row) in dropped
    ]
    if copies:
        results = np.delete(results, copies)
        notes.append(f"{detections.name}: copies of those dropped boxes left out too: {len(copies):,}")
    if problem := wrong_convention(results["bbox"], truth.sizes()[results["image"]]):
        notes.append(f"{detections.name}: the boxes were scored as given, but look like {problem}")

    scored = score_results(truth, results)
    scored.metrics["notes"] += notes
    if out is not None:
        for name in ("truth.json", "metrics.json"):
            if (out / name).resolve() in (annotations.resolve(), detections.resolve()):
                raise InputError(f"saving in {out} would overwrite the input {name}: choose another folder")
        save_scores(scored, out)
    return scored.metrics


def _read_results(path: Path, file: CocoFile) -> Results:
    schema: TypeAdapter[list[_Detection]] = TypeAdapter(Annotated[list[_Detection], Field(fail_fast=True)])
    expected = "COCO results, a list of objects with image_id, category_id, bbox and score"
    rows = []
    for number, row in enumerate(read_json(path, schema, expected)):
        image, label = file.image_index.find(row["image_id"]), file.class_index.find(row["category_id"])
        if image is None or label is None:
            field = (
                f"image_id {row['image_id']!r}" if image is None else f"category_id {row['category_id']!r}"
            )
            raise InputError(
                f"{path}: detection [{number}] has {field}, which is not in {file.annotations.path}"
            )
        rows.append((image, label, row["bbox"], row["score"]))
    return np.array(rows, RESULT)

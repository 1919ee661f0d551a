"""Scoring a COCO results file against a COCO annotation file, with no model and no images."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter
from typing_extensions import TypedDict

from frcnn.data.annotations import Id
from frcnn.data.classes import with_only
from frcnn.data.files import within_memory
from frcnn.data.formats.coco import Bbox, CocoFile, read_coco
from frcnn.data.formats.parsing import read_json
from frcnn.disk.files import file_digest
from frcnn.disk.outputs import claim_folder
from frcnn.errors import InputError
from frcnn.evaluation.forms import wrong_form
from frcnn.evaluation.named import classes_named, images_named
from frcnn.evaluation.own_metrics import OwnMetric
from frcnn.evaluation.records import RESULT, Results
from frcnn.evaluation.report import SCORE_FILES, Metrics, save_scores, score_results
from frcnn.settings.inference import Scorer


class _Detection(TypedDict):
    image_id: Id
    category_id: Id
    bbox: Bbox
    score: FiniteFloat
    file_name: NotRequired[Any]
    category_name: NotRequired[Any]


def score_files(
    annotations: Path,
    detections: Path,
    out: Path | None = None,
    scorer: Scorer = "hotcoco",
    classes: Sequence[str] | None = None,
    own: Sequence[OwnMetric] = (),
) -> Metrics:
    """The metrics of all the classes, or of some. The boxes are scored as they are written, with no repair.

    With `out`, they are saved there with the scored truth and plots.
    """
    writing: AbstractContextManager[None] = nullcontext()
    if out:
        subject = f"{file_digest(annotations).hex()[:16]} {classes}"
        writing = claim_folder(
            out, SCORE_FILES, by="evaluate", subject=subject, inputs=[annotations, detections]
        )
        if (out / "detections.json").exists() and not (out / "detections.json").samefile(detections):
            raise InputError(
                f"{out} holds other detections, which would pass for these. Choose another --out"
            )
    with within_memory(annotations):
        file = read_coco(annotations, as_written=True)
    truth = file.annotations
    if not truth.annotated:
        raise InputError(f"{annotations}: there are no annotations in it to score against")
    with within_memory(detections):
        results = read_results(detections, file)
    if problem := wrong_form(results, truth):
        raise InputError(f"{detections}: the boxes look like {problem}. Convert them, and score them again")
    if classes is not None:
        truth = with_only(truth, classes)
        results = results[np.isin(results["label"], truth.scored_labels or ())]

    scored = score_results(truth, results, scorer, own)
    scored.metrics["notes"] += [f"{annotations.name}: {repair}" for repair in truth.repairs]
    if out:
        with writing:
            save_scores(scored, out)
    return scored.metrics


def read_results(path: Path, file: CocoFile) -> Results:
    """The detections in a results file, with the images and the labels of its annotation file."""
    schema: TypeAdapter[list[_Detection]] = TypeAdapter(Annotated[list[_Detection], Field(fail_fast=True)])
    expected = "COCO results, a list of objects with image_id, category_id, bbox and score"
    rows = read_json(path, schema, expected)
    results = np.zeros(len(rows), RESULT)
    truth = file.annotations
    try:
        results["image"] = images_named(rows, file)
        results["label"] = classes_named(rows, file)
    except InputError as error:
        raise InputError(f"{path}: {error} {truth.path}") from None
    results["bbox"] = np.reshape([row["bbox"] for row in rows], (-1, 4))
    results["score"] = [row["score"] for row in rows]
    for number in np.flatnonzero(results["bbox"][:, 2:].min(axis=1) < 0).tolist():
        # pycocotools would pass over it, and not count it as wrong. A copy of a true box is no mistake.
        bbox = results["bbox"][number].tolist()
        if bbox not in truth.objects["bbox"][truth.objects["image"] == results["image"][number]].tolist():
            raise InputError(f"{path}: [{number}].bbox is {bbox}, whose width or height is negative")
    return results

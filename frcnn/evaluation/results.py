"""Scoring a COCO results file against a COCO annotation file, with no model and no images."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, TypeAdapter
from typing_extensions import TypedDict

from frcnn.data.annotations import Annotations, Id, without_copies
from frcnn.data.classes import spelt_as, with_cases_merged
from frcnn.data.files import within_memory
from frcnn.data.formats.coco import Bbox, CocoFile, read_coco, the_right_way_round
from frcnn.data.formats.parsing import read_json
from frcnn.data.records import Repair
from frcnn.disk.outputs import claim, claim_spare, outputs_in
from frcnn.errors import InputError
from frcnn.evaluation.forms import wrong_form
from frcnn.evaluation.named import classes_named, images_named
from frcnn.evaluation.records import RESULT, Results, columns, truth_json
from frcnn.evaluation.report import SCORE_FILES, Metrics, save_scores, score_results, write_json
from frcnn.settings.inference import Scorer


class _Detection(TypedDict):
    image_id: Id
    category_id: Id
    bbox: Bbox
    score: FiniteFloat
    file_name: NotRequired[Any]
    category_name: NotRequired[Any]


def score_files(
    annotations: Path, detections: Path, out: Path | None = None, scorer: Scorer = "hotcoco"
) -> Metrics:
    """The metrics, whose `notes` list the repairs.

    They are saved in `out` with the scored truth and plots. Without `out`, only a truth that needed repair
    is saved, beside the detections.
    """
    writing = (
        claim(out, SCORE_FILES, by="evaluate", inputs=[annotations, detections]) if out else nullcontext()
    )
    is_taken = out and outputs_in(out, by="detect")(out / "detections.json")
    if out and is_taken and (out / "detections.json").resolve() != detections.resolve():
        raise InputError(f"{out} holds other detections, which would pass for these. Choose another --out")
    with within_memory(annotations):
        file = read_coco(annotations)
    truth = file.annotations
    if not truth.annotated:
        raise InputError(f"{annotations}: there are no annotations in it to score against")
    with within_memory(detections):
        results, copies = read_results(detections, file)
    if problem := wrong_form(results, truth):
        raise InputError(f"{detections}: the boxes look like {problem}. Convert them, and score them again")
    truth, labels = _merged(truth)
    results["label"] = labels[results["label"]]
    notes = [f"{annotations.name}: {repair}" for repair in truth.repairs]
    if copies:
        notes.append(f"{detections.name}: {Repair('copies of the dropped boxes left out too', copies)}")

    scored = score_results(truth, results, scorer)
    scored.metrics["notes"] += notes
    if out is not None:
        with writing:
            save_scores(scored, out)
    elif truth.repairs:
        scored.metrics["notes"].append(_save_beside(truth, detections))
    return scored.metrics


def _merged(truth: Annotations) -> tuple[Annotations, NDArray[np.intp]]:
    """Without duplicates, as a run's is; and the new label for each old one."""
    merged = without_copies(with_cases_merged(truth, ()))
    names = [category.name for category in merged.classes]
    return merged, np.array([names.index(spelt_as(name, names)) for _, name in truth.classes], np.intp)


def _save_beside(truth: Annotations, detections: Path) -> str:
    try:
        path, writing = claim_spare(detections.with_suffix(".scored-truth.json"), by="evaluate --detections")
        with writing:
            write_json(path, truth_json(truth))
    except (InputError, OSError) as error:  # a read-only folder is no reason to withhold the score
        return f"{error}. Give --out to save the truth as it was scored."
    return f"The truth as it was scored is saved in {path}"


def read_results(path: Path, file: CocoFile) -> tuple[Results, list[str]]:
    """The detections, and which were left out as copies of true boxes without area."""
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

    dropped = {
        (image, label, *bbox) for image, label, bbox in columns(file.dropped, "image", "label", "bbox")
    }
    copies = []
    for number in np.flatnonzero(results["bbox"][:, 2:].min(axis=1) <= 0).tolist():
        image, label, bbox, _ = results[number]
        if (image, label, *bbox) in dropped:  # or the truth, scored against itself, would fall short of 1
            copies.append(number)
        elif min(bbox[2:]) < 0:  # pycocotools would ignore it, not count it as wrong
            turned = the_right_way_round(bbox.tolist())
            on_image = truth.objects["bbox"][truth.objects["image"] == image]
            if turned not in on_image.tolist():  # unless it copies a true box
                raise InputError(
                    f"{path}: [{number}].bbox is {bbox.tolist()}, whose width or height is negative"
                )
            results["bbox"][number] = turned
    return np.delete(results, copies), [f"[{number}]" for number in copies]

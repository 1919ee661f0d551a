"""Which detection finds which object, by COCO's rules. hotcoco does the matching."""

from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from frcnn.data.annotations import Annotations
from frcnn.data.records import Objects
from frcnn.evaluation.records import Results


def image_ranks(truth: Annotations) -> NDArray[np.intp]:
    """Each image's place in the order of the user's ids, which is how COCO breaks ties in score."""
    ids = [image.id for image in truth.images]
    keys: list[Any] = ids if all(isinstance(id_, int) for id_ in ids) else list(map(str, ids))
    return np.argsort(sorted(range(len(ids)), key=keys.__getitem__))


def evaluator(
    objects: Objects, found: Results, ranks: NDArray[np.intp], classes: int, limit: int = 100
) -> hotcoco.COCOeval:
    """A COCO evaluator that has not run yet.

    An image's id is its rank, a class's its label, and a box's its row counted from 1.
    It counts the best `limit` detections of a class in an image.
    """
    truth = hotcoco.COCO.from_arrays(
        [{"id": rank} for rank in np.unique(ranks[np.append(objects["image"], found["image"])]).tolist()],
        [{"id": label, "name": str(label)} for label in range(classes)],
        ranks[objects["image"]],
        objects["label"],
        objects["bbox"],
        area=objects["area"],
        iscrowd=objects["crowd"],
    )
    rows = np.column_stack([ranks[found["image"]], found["bbox"], found["score"], found["label"]])
    matched = hotcoco.COCOeval(truth, truth.load_res(rows), "bbox")
    matched.params.max_dets = [1, 10, limit]
    return matched


def matches_at_half(matched: hotcoco.COCOeval, detections: int) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """For each detection, at IoU 0.5: whether it counts, and its object or -1. `matched` has run."""
    # Doubts about the labels are not wanted, and no score reaches this threshold for them.
    diagnostics = matched.image_diagnostics(iou_thr=0.5, score_thr=np.inf)
    counted = np.zeros(detections, bool)
    counted[np.fromiter(diagnostics["dt_status"], int) - 1] = True
    object_of = np.full(detections, -1)
    pairs = np.array(list(diagnostics["dt_match"].items()), int).reshape(-1, 2) - 1
    object_of[pairs[:, 0]] = pairs[:, 1]
    return counted, object_of

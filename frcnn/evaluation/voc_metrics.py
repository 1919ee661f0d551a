"""Pascal VOC's average precision, by the rules of its development kit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools.mask import iou

from frcnn.data.records import Objects
from frcnn.evaluation.records import Results, rows_by_image

IOU_THRESHOLD = 0.5


class VocAP(NamedTuple):
    """NaN for a class with nothing to find."""

    eleven_point: float  # the rule of VOC 2007
    area: float  # the rule from 2010 on


def voc_ap(objects: Objects, found: Results) -> VocAP:
    """The average precision of one class's detections."""
    positives = int((~objects["difficult"]).sum())
    if positives == 0:
        return VocAP(np.nan, np.nan)
    hits = _hits(objects, found[np.argsort(-found["score"], kind="stable")])
    recalled = np.cumsum(hits)
    precision = recalled / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    # In whole numbers, since a recall of 3 / 10 falls short of 3 * 0.1.
    reached = np.searchsorted(10 * recalled, np.arange(11) * positives)
    return VocAP(float(np.append(envelope, 0)[reached].mean()), float(envelope[hits].sum() / positives))


def _hits(objects: Objects, ranked: Results) -> NDArray[np.bool_]:
    """Whether each detection is right, leaving out those on a difficult object.

    Unlike COCO, VOC lets a detection claim only the object that it overlaps most, even if that one is taken.
    """
    targets, candidates = rows_by_image(objects), rows_by_image(ranked)
    claim = np.full(len(ranked), -1)
    for image in targets.keys() & candidates.keys():
        rows, among = candidates[image], np.array(targets[image])
        overlap = iou(ranked["bbox"][rows], objects["bbox"][among], [0] * len(among))
        claim[rows] = np.where(overlap.max(axis=1) >= IOU_THRESHOLD, among[overlap.argmax(axis=1)], -1)
    first = np.zeros(len(ranked), bool)
    first[np.unique(claim, return_index=True)[1]] = True
    claimed = claim >= 0
    return (first & claimed)[~(claimed & objects["difficult"][claim])]

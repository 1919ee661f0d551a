"""What a head would score with other proposals than its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from frcnn.data.records import Example, Split
from frcnn.detections import Proposed
from frcnn.diagnostics.probe import Probe
from frcnn.evaluation.report import score
from proposal.boxes import iou

OWN, HALFWAY = "its own", "moved halfway to the truth"


def halfway(proposed: Proposed, example: Example, min_iou: float) -> Proposed:
    """Foreground proposals move, and the others stay."""
    objects = example.boxes[~example.crowd]
    if not len(objects):
        return proposed
    overlaps = iou(proposed.boxes, objects)
    moved = (proposed.boxes + objects[overlaps.argmax(axis=1)]) / 2
    return proposed._replace(
        boxes=np.where(overlaps.max(axis=1, keepdims=True) >= min_iou, moved, proposed.boxes)
    )


def scores_by_proposals(
    probe: Probe, split: Split, others: Mapping[str, Sequence[Proposed]]
) -> dict[str, dict[str, float | None]]:
    """The head's scores with its own proposals, with those moved halfway, and with each of `others`."""
    settings, detections = probe.method.settings, defaultdict(list)
    for number, probed in enumerate(probe.run(split.examples, "Scoring")):
        own = probed.in_pixels(probed.outputs.proposals)
        given = {OWN: own, HALFWAY: halfway(own, probed.example, settings.train.region_positive_iou)}
        for name, proposed in (given | {name: each[number] for name, each in others.items()}).items():
            detections[name].append(probe.detect(probed, proposed))
    scored = {name: score(split, found, None, settings.test.scorer) for name, found in detections.items()}
    return {name: {key: metrics[key] for key in ("AP", "AP50", "AP75")} for name, metrics in scored.items()}

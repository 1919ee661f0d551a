"""Where each loss pushes the proposals, and whether moving them that way really lowers it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.diagnostics.probe import Probe, ProbedImage
from frcnn.method.records import BACKGROUND
from proposal.boxes import Floats

BANDS = ((0.0, 0.3), (0.3, 0.5), (0.5, 0.7), (0.7, 1.0))  # of a proposal's IoU with its object
DISTANCES = (1, 2, 4, 8)  # pixels of the scaled image, for the side that is pushed hardest

Row = dict[str, Any]


class Pushed(NamedTuple):
    """An image's best proposals, in the pixels of the scaled image. Padding has IoU 0 and no push."""

    boxes: Floats  # (R, 4)
    truth: Floats  # (R, 4), of the object that each overlaps most
    iou: Floats
    label: NDArray[np.int64]
    pushes: dict[tuple[str, str], Floats]  # (R, 4) by loss and path


def pushed(probe: Probe, probed: ProbedImage) -> Pushed:
    boxes = probed.outputs.best().boxes.numpy()[0]
    match, iou, label = (x.numpy()[0] for x in probe.labels(probed, boxes))
    return Pushed(boxes, probed.outputs.batch.boxes.numpy()[0, match], iou, label, probe.pushes(probed))


def cosine(a: Floats, b: Floats) -> Floats:
    """The cosine of each pair of rows; 0 where one is 0."""
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    lengths[lengths == 0] = 1
    return np.asarray((a * b).sum(axis=1) / lengths)


def shrinking(boxes: Floats) -> Floats:
    """The move that takes each box towards its centre, and keeps its shape."""
    sides = boxes[:, 2:] - boxes[:, :2]
    return np.hstack([sides, -sides])


def directions(images: Iterable[Pushed]) -> list[Row]:
    """The push's mean cosine with the way to the object, and with shrinking, by loss, path and band."""
    images = list(images)
    boxes, truth, iou = (np.concatenate([image[field] for image in images]) for field in range(3))
    way, inwards, rows = truth - boxes, shrinking(boxes), []
    for loss, path in images[0].pushes:
        push = np.concatenate([image.pushes[loss, path] for image in images])
        strength = np.linalg.norm(push, axis=1)
        for low, high in BANDS:
            if (chosen := (iou > low) & (iou <= high) & (strength > 0)).any():
                towards = cosine(push, way)[chosen]
                figures = {
                    "towards": towards.mean(),
                    "towards_weighted": np.average(towards, weights=strength[chosen]),
                    "shrink": cosine(push, inwards)[chosen].mean(),
                    "shrink_wanted": cosine(way, inwards)[chosen].mean(),
                    "strength": strength[chosen].mean(),
                }
                start = {"loss": loss, "path": path, "iou": [low, high], "proposals": int(chosen.sum())}
                rows.append(start | {name: float(value) for name, value in figures.items()})
    return rows


class Moves:
    """Moves proposals as a push says, and adds up how far the loss should fall and how far it does."""

    def __init__(self) -> None:
        self._falls: dict[tuple[str, str, str, int], np.ndarray] = defaultdict(lambda: np.zeros(3))

    def add(self, probe: Probe, probed: ProbedImage, found: Pushed) -> None:
        held = probe.labels(probed, found.boxes)
        before = probe.losses(probed, found.boxes, held)
        sides = (found.boxes[:, 2:] - found.boxes[:, :2]).min(axis=1)
        groups = {"foreground": found.label > BACKGROUND, "background": found.label == BACKGROUND}
        for (loss, path), push in found.pushes.items():
            unit = push / np.maximum(np.abs(push).max(axis=1, keepdims=True), 1e-30)
            for group, members in groups.items():
                for distance in DISTANCES:
                    # A box must not be turned inside out.
                    move = distance * unit * (members & (sides > 3 * distance))[:, None]
                    if move.any():
                        moved = found.boxes + move
                        after = [
                            probe.losses(probed, moved, labels)[loss]
                            for labels in (held, probe.labels(probed, moved))
                        ]
                        self._falls[loss, path, group, distance] += [
                            (push * move).sum(),
                            *(before[loss] - x for x in after),
                        ]

    def rows(self) -> list[Row]:
        """`held` and `matched_again` are the real fall as a share of the predicted one."""
        return [
            dict(zip(("loss", "path", "regions", "pixels"), key, strict=True))
            | {"held": float(held / predicted), "matched_again": float(again / predicted)}
            for key, (predicted, held, again) in self._falls.items()
        ]

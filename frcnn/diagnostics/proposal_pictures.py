"""Proposals on their images: the best ones, the objectness, the objects that are missed, and the pushes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.special import expit

from frcnn.data.records import Example, Image
from frcnn.detections import Proposed
from frcnn.diagnostics.probe import ProbedImage
from frcnn.diagnostics.pushes import Pushed, cosine
from frcnn.display.fonts import show_literally
from frcnn.evaluation.proposal_quality import NEAR
from frcnn.method.records import BACKGROUND
from proposal.boxes import Floats, iou

SHOWN = 10  # proposals on an image
TRUTH, GOOD, POOR, PROPOSAL = "white", "#2ee06f", "#ff4d4d", "#ffd23f"
_LONGEST = 800  # pixels that are kept of an image's side


class Picture(NamedTuple):
    """What is kept of one image to draw it."""

    example: Example
    image: Image  # perhaps reduced; boxes are in the example's own pixels
    proposed: Proposed
    objectness: Floats  # over the image
    scale: Floats  # from those pixels to the ones of `pushed`
    pushed: Pushed


def picture_of(probed: ProbedImage, pushed: Pushed) -> Picture:
    shrink = min(_LONGEST / max(probed.image.shape[:2]), 1)
    size = [max(round(side * shrink), 1) for side in probed.image.shape[1::-1]]
    image = np.asarray(cv2.resize(probed.image, size, interpolation=cv2.INTER_AREA), np.uint8)
    return Picture(
        probed.example,
        image,
        probed.in_pixels(probed.outputs.proposals),
        objectness(probed),
        probed.scale,
        pushed,
    )


def objectness(probed: ProbedImage) -> Floats:
    """The objectness at each pixel of the scaled image: the highest of any anchor whose cell holds it."""
    rpn, canvas = probed.outputs.rpn, probed.outputs.batch.images.shape[2:0:-1]
    levels = np.split(rpn.logits.numpy()[0], np.cumsum(rpn.level_sizes)[:-1])
    shapes = [x.shape[1:3] for x in rpn.features.maps]
    if len(levels) == len(shapes) and all(
        len(x) % np.prod(shape) == 0 for x, shape in zip(levels, shapes, strict=True)
    ):
        best = [x.reshape(*shape, -1).max(axis=2) for x, shape in zip(levels, shapes, strict=True)]
    else:  # the method's own anchors lie on no grid, so each counts for the cell of its centre
        anchors, best = rpn.anchors.numpy().reshape(-1, 4), [np.full(shapes[0], -30, np.float32)]
        cells = (anchors[:, :2] + anchors[:, 2:]) / 2 / list(canvas) * list(shapes[0][::-1])
        columns, rows = np.clip(cells, 0, np.subtract(shapes[0][::-1], 1)).astype(int).T
        np.maximum.at(best[0], (rows, columns), np.concatenate(levels))
    height, width = probed.outputs.batch.sizes.numpy()[0]
    return expit(
        np.max([cv2.resize(x, tuple(canvas), interpolation=cv2.INTER_NEAREST) for x in best], 0)[
            :height, :width
        ]
    )


def draw_best(runs: Mapping[str, Sequence[Picture]], path: Path) -> None:
    def draw(axes: Axes, picture: Picture) -> None:
        objects, boxes = picture.example.boxes[~picture.example.crowd], picture.proposed.boxes[:SHOWN]
        for box, best in zip(boxes, iou(boxes, objects).max(axis=1, initial=0), strict=True):
            _box(axes, box, GOOD if best >= 0.7 else PROPOSAL if best >= 0.5 else POOR)
        for box in objects:
            _box(axes, box, TRUTH, linestyle="--")

    legend = f"The best {SHOWN} proposals: green from IoU 0.7, yellow from 0.5, red below. Dashed: the truth."
    _side_by_side(runs, draw, legend, path)


def draw_objectness(runs: Mapping[str, Sequence[Picture]], path: Path) -> None:
    def draw(axes: Axes, picture: Picture) -> None:
        axes.images[0].set_data(np.repeat(picture.image.mean(axis=2, keepdims=True), 3, axis=2) / 255)
        axes.imshow(
            picture.objectness, "inferno", vmin=0, vmax=1, alpha=0.7, extent=axes.images[0].get_extent()
        )

    _side_by_side(runs, draw, "Objectness, from 0 (black) to 1 (yellow)", path)


def draw_uncovered(runs: Mapping[str, Sequence[Picture]], path: Path) -> None:
    def draw(axes: Axes, picture: Picture) -> None:
        objects, boxes = picture.example.boxes[~picture.example.crowd], picture.proposed.boxes
        if (iou(objects, boxes).max(axis=1, initial=0) >= 0.5).all():
            axes.set_xlabel("All are covered")
        for box, overlaps in zip(objects, iou(objects, boxes), strict=True):
            if overlaps.max(initial=0) < 0.5:
                _box(axes, box, TRUTH, linewidth=2, linestyle="--")
                if overlaps.any():
                    _box(axes, boxes[overlaps.argmax()], POOR)

    _side_by_side(runs, draw, "Dashed: an object that no proposal covers at IoU 0.5. Red: the nearest.", path)


def draw_pushes(pictures: Sequence[Picture], name: str, path: Path) -> None:
    """A column for each loss and path, and a row for each of two foreground proposals and a near miss."""
    chosen: list[tuple[str, Picture, int]] = []
    for kind, count in (("foreground", 2), ("near miss", 1)):
        typical = [(kind, each, row) for each in pictures if (row := _typical(each.pushed, kind)) is not None]
        chosen += typical[len(chosen) :][:count] or typical[:count]
    columns = list(pictures[0].pushed.pushes)
    figure = Figure(figsize=(2.5 * max(len(columns), 4), 0.9 + 2.6 * len(chosen)), layout="constrained")
    grid: Any = figure.subplots(len(chosen), len(columns), squeeze=False) if chosen and columns else []
    legend = "green is towards the object (dashed), and red away" if chosen else "none is near an object"
    words = [figure.suptitle(f"{name}: where each loss would push a proposal; {legend}", fontsize=11)]
    for number, ((kind, picture, row), cells) in enumerate(zip(chosen, grid, strict=False)):
        cells[0].set_ylabel(f"{kind.capitalize()}, IoU {picture.pushed.iou[row]:.2f}")
        for key, axes in zip(columns, cells, strict=True):
            _arrows(axes, picture, row, picture.pushed.pushes[key][row])
            if number == 0:
                words.append(axes.set_title("{}, {}".format(*key), fontsize=11))
            if kind not in [later for later, *_ in chosen[number + 1 :]]:
                axes.set_xlabel(_caption(pictures, key, kind), fontsize=9)
    show_literally(words)
    figure.savefig(path, dpi=100)


def _of_kind(pushed: Pushed, kind: str) -> np.ndarray:
    foreground = pushed.label > BACKGROUND
    return foreground if kind == "foreground" else ~foreground & (pushed.iou >= NEAR)


def _typical(pushed: Pushed, kind: str) -> int | None:
    """The best-scoring proposal of that kind that is visibly off its object. Its push plays no part."""
    rows = np.flatnonzero(_of_kind(pushed, kind))
    return int(rows[np.argmax(pushed.iou[rows] < 0.7)]) if len(rows) else None


def _caption(pictures: Sequence[Picture], key: tuple[str, str], kind: str) -> str:
    cosines = np.concatenate(
        [
            cosine(each.pushes[key], each.truth - each.boxes)[
                _of_kind(each, kind) & each.pushes[key].any(axis=1)
            ]
            for each in (picture.pushed for picture in pictures)
        ]
    )
    return f"Mean cosine over {len(cosines)} such: {cosines.mean():+.2f}" if len(cosines) else "No push"


def _arrows(axes: Axes, picture: Picture, row: int, push: Floats) -> None:
    box, truth = picture.pushed.boxes[row] / picture.scale, picture.pushed.truth[row] / picture.scale
    _show(axes, picture)
    _box(axes, truth, TRUTH, linestyle="--")
    _box(axes, box, PROPOSAL, linewidth=2)
    low, high = np.minimum(box, truth)[:2], np.maximum(box, truth)[2:]
    (x, y), reach = (low + high) / 2, 0.85 * (high - low).max()
    axes.set(xlim=(x - reach, x + reach), ylim=(y + reach, y - reach), facecolor="0.2")
    for side, length in enumerate(push / max(np.abs(push).max(), 1e-30) * 0.38 * reach):
        if abs(length) < 0.03 * reach:  # too short to read
            continue
        start = (box[:2] + box[2:]) / 2
        start[side % 2] = box[side]
        colour = GOOD if length * (truth[side] - box[side]) > 0 else POOR
        shape = {
            "width": 0.035 * reach,
            "head_length": min(0.14 * reach, abs(length)),
            "length_includes_head": True,
        }
        axes.arrow(
            *start, *np.roll([length, 0], side % 2), facecolor=colour, edgecolor="black", zorder=3, **shape
        )


def _side_by_side(
    runs: Mapping[str, Sequence[Picture]], draw: Callable[[Axes, Picture], None], legend: str, path: Path
) -> None:
    """A row for each run, with the same images in each."""
    first = next(iter(runs.values()))
    ratios = [np.clip(picture.example.size[1] / picture.example.size[0], 0.5, 2) for picture in first]
    figure = Figure(figsize=(max(3.2 * sum(ratios) + 0.5, 9), 3.25 * len(runs) + 0.4), layout="constrained")
    grid = figure.subplots(len(runs), len(first), squeeze=False, width_ratios=ratios)
    words = [figure.supxlabel(legend, fontsize=11)]
    for (name, pictures), cells in zip(runs.items(), grid, strict=True):
        words.append(cells[0].set_ylabel(name, fontsize=12))
        for picture, axes in zip(pictures, cells, strict=True):
            _show(axes, picture)
            draw(axes, picture)
    show_literally(words)
    figure.savefig(path, dpi=100)


def _show(axes: Axes, picture: Picture) -> None:
    height, width = picture.example.size
    axes.imshow(picture.image, extent=(0, width, height, 0))
    axes.set(xticks=[], yticks=[], xlim=(0, width), ylim=(height, 0))


def _box(axes: Axes, box: Floats, colour: str, **style: Any) -> None:
    x1, y1, x2, y2 = box.tolist()
    style.setdefault("linewidth", 1.3)
    axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, **style))

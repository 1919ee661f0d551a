"""Which loss trains which part of the network, and what blocks the rest."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.method.backward import Recording
from frcnn.method.forward import forward
from frcnn.method.hooks import Method
from frcnn.model.detector import PARTS
from proposal.gradients import explain


class Gap(NamedTuple):
    """Why a loss has no gradient for a part."""

    reason: str
    blocker: str | None = None  # the type of the op that is in the way


class GradientTable(NamedTuple):
    losses: dict[str, float]  # the mean over the images
    norms: dict[str, dict[str, float | None]]  # by loss, then part; None where there is no gradient
    through: set[str]  # the losses that reach the RPN through the proposals
    direct: set[str]  # those that reach it otherwise


def gradient_table(method: Method, batch: Batch, step: int) -> GradientTable:
    """Each loss's share of the gradient that a training step on `batch` would apply."""
    weights, images = method.detector.trained_weights(), len(batch.images)
    recording = Recording(method, batch, tf.constant(step))
    of_rpn = [weight.value for name, weight in weights.items() if _part(name) == "rpn"]
    table = GradientTable({name: float(x) / images for name, x in recording.losses.items()}, {}, set(), set())
    for loss in recording.losses:
        found, carried = recording.gradients([loss], list(weights.values()))
        table.norms[loss] = {}
        for part in dict.fromkeys([*PARTS, *map(_part, weights)]):
            of_part = [
                g for name, g in zip(weights, found, strict=True) if _part(name) == part and g is not None
            ]
            table.norms[loss][part] = float(tf.linalg.global_norm(of_part)) / images if of_part else None
        if table.norms[loss]["rpn"]:
            if any(g is not None for g in recording.tape.gradient(recording.losses[loss], of_rpn)):
                table.direct.add(loss)
            if (first := carried.get(method.stages[0])) and first.at_sources.numpy().any():
                table.through.add(loss)
    return table


def worst_image(method: Method, batch: Batch, step: int) -> int:
    """The image whose losses and gradients are largest, or not finite. One at a time, to fit in memory."""
    totals = []
    for image in range(len(batch.images)):
        table = gradient_table(method, batch.only(image), step)
        norms = [norm or 0 for row in table.norms.values() for norm in row.values()]
        totals.append(sum(table.losses.values()) + sum(norms))
    return int(np.argmax(totals))  # which takes NaN for the largest


def gaps(method: Method, batch: Batch, step: int, table: GradientTable) -> dict[tuple[str, str], Gap]:
    """Why each (loss, part) without a gradient has none."""
    weights, settings = method.detector.trained_weights(), method.settings

    def why(loss: str, part: str) -> Gap:
        of_part = {name: weight for name, weight in weights.items() if _part(name) == part}
        if not of_part:
            return Gap(
                "this part is frozen"
                if part in settings.train.freeze
                else "this part has no weights to train"
            )
        if not settings.train.loss_weight(loss):
            return Gap(f"train.loss_weights.{loss} is 0")
        report = explain(lambda: method.losses(forward(method, batch, tf.constant(step))[0])[loss], of_part)
        if all(finding.depends is False for finding in report):
            return Gap("the loss does not depend on this part")
        for group, cut in settings.live_cuts.items():
            if (group == "gradient") == (part == "rpn") and not cut.lets_through(loss):
                return Gap(f"not in {group}.losses")
            if (group == "gradient") == (part == "rpn") and cut.control == "measure":
                return Gap(f"{group}.control is measure")
        for blocker in (blocker for finding in report for blocker in finding.blockers):
            op, place = (
                blocker.op_type.removesuffix("Stateless"),
                "/".join(Path(blocker.file or "?").parts[-3:]),
            )
            return Gap(f"blocked by the {op} op at {place}:{blocker.line}", op)
        return Gap("cannot tell")

    return {
        (loss, part): why(loss, part)
        for loss, row in table.norms.items()
        for part in row
        if row[part] is None
    }


def _part(weight: str) -> str:
    """One of `PARTS`, or the attribute of a method of one's own."""
    first, second = weight.split(".")[:2]
    return f"{first}.{second}" if first == "method" else first

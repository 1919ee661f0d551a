"""Which loss trains which part of the network, and what blocks the rest."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from frcnn.config import Config
from frcnn.data.batches import Batch
from frcnn.model.detector import PARTS, Detector
from frcnn.training.backward import differentiate, record
from frcnn.training.forward import forward, training_layer
from frcnn.training.losses import Losses
from proposal.gradients import explain


class GradientTable(NamedTuple):
    losses: dict[str, float]  # the mean over the images
    norms: dict[str, dict[str, float | None]]  # by loss, then part; None where there is no gradient


def gradient_table(detector: Detector, batch: Batch, step: int, config: Config) -> GradientTable:
    """Each loss's share of the gradient that a training step on `batch` would apply."""
    weights, images = detector.trained_weights(), len(batch.images)
    recorded = record(detector, training_layer(config), batch, config)
    norms: dict[str, dict[str, float | None]] = {}
    for loss in Losses._fields:
        found: list[tf.Tensor | None] = [None] * len(weights)
        if loss in recorded.weighted:
            found, _ = differentiate(
                recorded, [loss], list(weights.values()), batch, tf.constant(step), config
            )
        norms[loss] = {}
        for part in PARTS:
            of_part = [
                g for name, g in zip(weights, found, strict=True) if name.startswith(part) and g is not None
            ]
            norms[loss][part] = float(tf.linalg.global_norm(of_part)) / images if of_part else None
    return GradientTable(
        {name: float(x) / images for name, x in recorded.result.losses._asdict().items()}, norms
    )


def worst_image(detector: Detector, batch: Batch, step: int, config: Config) -> int:
    """The image whose losses and gradients are largest, or not finite. One at a time, to fit in memory."""
    totals = []
    for image in range(len(batch.images)):
        table = gradient_table(
            detector, Batch(*(tf.constant(x[image : image + 1]) for x in batch)), step, config
        )
        norms = [norm or 0 for row in table.norms.values() for norm in row.values()]
        totals.append(sum(table.losses.values()) + sum(norms))
    return int(np.argmax(totals))  # which takes NaN for the largest


def empty_cells(
    detector: Detector, batch: Batch, table: GradientTable, config: Config
) -> dict[tuple[str, str], str]:
    """Why each (loss, part) without a gradient has none."""
    weights, layer = detector.trained_weights(), training_layer(config)

    def why(loss: str, part: str) -> str:
        of_part = {name: weight for name, weight in weights.items() if name.startswith(part)}
        if not of_part:
            return "this part has no weights to train"
        if not getattr(config.train.loss_weights, loss):
            return f"train.loss_weights.{loss} is 0"
        if config.gradient.live and part == "rpn":
            return (
                "gradient.control is measure" if loss in config.gradient.losses else "not in gradient.losses"
            )
        report = explain(lambda: getattr(forward(detector, layer, batch, config).losses, loss), of_part)
        for finding in report:
            for blocker in finding.blockers:
                place = "/".join(Path(blocker.file or "?").parts[-3:])
                return f"blocked by the {blocker.op_type} op at {place}:{blocker.line}"
        unrelated = all(finding.depends is False for finding in report)
        return "the loss does not depend on this part" if unrelated else "cannot tell"

    return {
        (loss, part): why(loss, part)
        for loss, row in table.norms.items()
        for part in row
        if row[part] is None
    }

"""The method as the trainer sees it: weights, their gradient on a batch, and figures for the log."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.errors import InputError
from frcnn.method.backward import Recording
from frcnn.method.checks import python_state, refuse_changes
from frcnn.method.cuts import Carried, Cut, gradient_at
from frcnn.method.hooks import Method
from frcnn.method.proposals import rows_from_source
from frcnn.method.state import PassState
from proposal.tf_boxes import area, iou

# Sums over images, by group and name, so that those of several passes or devices can simply be added.
Sums = dict[str, dict[str, Any]]


class Objective:
    def __init__(self, method: Method) -> None:
        self._method = method
        self.weights = method.detector.named_weights()
        self.trained = method.detector.trained_weights()
        if not self.trained:
            raise InputError("Every weight is frozen, so there is nothing to train. See train.freeze")
        gradient = method.settings.gradient
        if (
            gradient.live
            and gradient.control != "measure"
            and all(x.startswith("head.") for x in self.trained)
        ):
            raise InputError(
                "gradient.rule would train nothing, since all that comes before the proposals is frozen. "
                "See train.freeze"
            )
        self.state, self.importer = PassState(method.detector), method._importer
        self.given = rows_from_source(method)
        # The log's keys for each live cut start with this.
        self.carried = {
            group: "carried" if group == "gradient" else f"{group.removeprefix('cuts.')}_carried"
            for group in method.settings.live_cuts
        }

    def gradients(self, batch: Batch, step: tf.Tensor) -> tuple[list[tf.Tensor], Sums]:
        """The gradient for the `trained` weights, summed over the batch's images."""
        recording = Recording(self._method, batch, step)
        self._refuse_strays(recording)
        weights = list(self.trained.values())
        gradients, carried = recording.gradients(recording.losses, weights)
        # Zeros in place of None, or Keras would decay a weight in one arm of an ablation and not in another.
        dense = [
            tf.zeros_like(w) if g is None else tf.convert_to_tensor(g)
            for g, w in zip(gradients, weights, strict=True)
        ]
        sums = {"losses": recording.losses, "proposals": _proposal_sums(recording)}
        for cut in recording.cuts:
            group = "gradient" if cut.rpn else f"cuts.{cut.name}"
            if cut.name not in carried:
                raise InputError(
                    f"{group}.rule would pass no gradient: no loss with a weight, among {group}.losses, "
                    f"reads the proposals directly or by one of {group}.paths"
                )
            sums[group] = _carried_sums(recording, cut, carried[cut.name])
        return dense, sums

    @contextmanager
    def without_hidden_state(self) -> Iterator[None]:
        """Around a step: refuse state that the method keeps where no checkpoint would hold it."""
        before = python_state(self._method)
        yield
        refuse_changes(self._method, before)

    def figures(self, sums: Sums, images: int) -> dict[str, float | None]:
        """The figures that are logged beside the losses."""
        proposals = sums["proposals"]
        line = {f"proposal_{name}": _ratio(proposals[name], proposals["count"]) for name in ("iou", "size")}
        for group, prefix in self.carried.items():
            cut = sums[group]
            carried, own = math.sqrt(cut["square"]), math.sqrt(cut["own_square"])
            line |= {
                f"{prefix}_norm": carried / images,
                f"{prefix}_ratio": _ratio(carried, own),
                f"{prefix}_cosine": _ratio(cut["dot_own"], carried * own),
                f"{prefix}_clipped": _ratio(cut["clipped"], cut["entries"]),
            }
        return line

    def _refuse_strays(self, recording: Recording) -> None:
        """A weight from elsewhere may be read only where it gets no gradient, as a teacher's is."""
        known = {id(weight.value) for weight in self.weights.values()}
        strays = [variable for variable in recording.tape.watched_variables() if id(variable) not in known]
        reached = [*recording.losses.values(), *(x for cut in recording.cuts for x in cut.sources)]
        for variable, gradient in zip(
            strays, recording.tape.gradient(reached, strays) if strays else [], strict=True
        ):
            if gradient is not None:
                raise InputError(
                    f"The weight {variable.name} would be neither trained nor saved. "
                    f"Make it in {type(self._method).__name__}.build, and keep it as an attribute"
                )


def _proposal_sums(recording: Recording) -> dict[str, tf.Tensor]:
    batch, proposals = recording.forward.batch, recording.forward.proposals
    overlaps = iou(proposals.boxes[:, None], batch.boxes[:, :, None])  # (B, G, R)
    return {
        "count": tf.reduce_sum(tf.cast(proposals.valid, tf.float32)),
        "iou": tf.reduce_sum(
            tf.reduce_max(overlaps * tf.cast(batch.is_object[..., None], tf.float32), axis=1)
        ),
        "size": tf.reduce_sum(tf.sqrt(area(proposals.boxes))),
    }


def _carried_sums(recording: Recording, cut: Cut, carried: Carried) -> dict[str, tf.Tensor]:
    """`own` is what the losses send to the same place without crossing the cut."""
    through, own = carried.at_sources, gradient_at(cut, recording.tape, list(recording.weighted.values()))
    return {
        "square": tf.reduce_sum(through * through),
        "own_square": tf.reduce_sum(own * own),
        "dot_own": tf.reduce_sum(through * own),
        "entries": tf.reduce_sum(tf.cast(through != 0, tf.float32)),
        "clipped": carried.clipped,
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None

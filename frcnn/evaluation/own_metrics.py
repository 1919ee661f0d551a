"""A metric of one's own: a function from the scored images, with their truth and detections, to a number."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.custom_code.capture import capture
from frcnn.custom_code.errors import custom_code_errors
from frcnn.custom_code.import_paths import check_options, import_path
from frcnn.data.annotations import Annotations
from frcnn.detections import Detections
from frcnn.errors import InputError
from frcnn.evaluation.matching import evaluator, image_ranks, matches_at_half
from frcnn.evaluation.records import Results, rows_by_image, to_corners
from proposal.boxes import iou


class Truth(NamedTuple):
    """One image's objects, without its crowd regions."""

    boxes: NDArray[np.float32]  # (G, 4) as (x1, y1, x2, y2)
    labels: NDArray[np.int64]  # (G,)
    names: list[str]  # (G,)


class ScoredImage:
    """What a metric of one's own is given a list of. Its arrays cannot be changed.

    In a study the function is called again on random draws of the images, where an image may come twice.

    Attributes:
        name: The name of its file.
        truth: Its G objects, with `boxes`, `labels` and `names`.
        found: Its N `Detections`, best first.
        right: (N,), which detections COCO's rules match to an object of their class at IoU 0.5.
        wrong: (N,), which they match to nothing. A detection on a crowd region is neither.

    Examples:
        >>> def precision(images):
        ...     right = sum(image.right.sum() for image in images)
        ...     return right / (right + sum(image.wrong.sum() for image in images))
    """

    def __init__(
        self, name: str, truth: Truth, found: Detections, right: NDArray[np.bool_], wrong: NDArray[np.bool_]
    ) -> None:
        self.name, self.truth, self.found, self.right, self.wrong = name, truth, found, right, wrong
        for array in (*truth[:2], *found[:3], right, wrong):
            array.flags.writeable = False

    @cached_property
    def iou(self) -> NDArray[np.float32]:
        """(N, G): of each detection with each object, whatever their classes."""
        overlaps = iou(self.found.boxes, self.truth.boxes)
        overlaps.flags.writeable = False
        return overlaps


class OwnMetric:
    """A metric's function, from a copy of its code as it was when this was made."""

    def __init__(self, named: str | Callable[..., Any]) -> None:
        self.path = named if isinstance(named, str) else import_path(named)
        if ":" not in self.path:
            raise InputError(f"A metric of your own is named as package.module:function, not {self.path!r}")
        with custom_code_errors({"metric": (self.path,)}):
            self.code = capture([self.path])
            function = self.code.import_callable(self.path, "metric")
        check_options(function, {}, "metric: the images, and no other arguments,", arguments=1)
        self.lower_is_better = bool(getattr(function, "lower_is_better", False))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnMetric) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    def of_each(self, draws: Iterable[Iterable[ScoredImage]]) -> list[float]:
        """Its value on each list of images. It is NaN where the function gives None, or no finite number."""
        function = self.code.import_callable(self.path, "metric")
        with custom_code_errors({"metric": (self.path,)}):
            return [self._number(function(list(images))) for images in draws]

    def _number(self, value: Any) -> float:
        try:
            number = math.nan if value is None else float(value)
        except (TypeError, ValueError):
            raise InputError(f"The metric {self.path} must return a number, not {value!r:.200}") from None
        return number if math.isfinite(number) else math.nan


def own_scores(metrics: Sequence[OwnMetric], truth: Annotations, results: Results) -> dict[str, float | None]:
    """Their part of metrics.json."""
    images = scored_images(truth, results) if metrics else []
    values = {metric.path: metric.of_each([images])[0] for metric in metrics}
    return {path: None if math.isnan(value) else value for path, value in values.items()}


def scored_images(truth: Annotations, results: Results) -> list[ScoredImage]:
    results = results[np.argsort(-results["score"], kind="stable")]
    most = int(np.bincount(results["image"]).max(initial=100))
    matched = evaluator(truth.objects, results, image_ranks(truth), len(truth.classes), limit=most)
    matched.evaluate()
    counted, object_of = matches_at_half(matched, len(results))
    right, wrong = counted & (object_of >= 0), counted & (object_of < 0)

    def fields(rows: NDArray[np.void]) -> tuple[NDArray[np.float32], NDArray[np.int64], list[str]]:
        names = [truth.classes[label].name for label in rows["label"]]
        return to_corners(rows["bbox"]).astype(np.float32), rows["label"].astype(np.int64), names

    objects = truth.objects[~truth.objects["crowd"]]
    objects_in, found_in, images = rows_by_image(objects), rows_by_image(results), []
    for position, image in enumerate(truth.images):
        rows = found_in[position]
        boxes, labels, names = fields(results[rows])
        found = Detections(boxes, results["score"][rows].astype(np.float32), labels, names)
        own = Truth(*fields(objects[objects_in[position]]))
        images.append(ScoredImage(image.file_name, own, found, right[rows], wrong[rows]))
    return images

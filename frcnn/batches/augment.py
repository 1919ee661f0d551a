"""`train.augment`: the user's functions, applied to a training image and its boxes before it is scaled."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from frcnn.custom_code.import_paths import Importer, check_options
from frcnn.data.images import pixels
from frcnn.data.records import MIN_VISIBLE_SHARE, Example, Split
from frcnn.detections import TrainingSample
from frcnn.errors import InputError
from frcnn.randomness import stream
from frcnn.settings.config import Config

_TRIALS = 8  # enough that a function which acts half of the time is seen to act


class Augmentation:
    """Its result follows from the seed, the step and the place in the batch, whichever thread asks."""

    def __init__(self, split: Split, settings: Config, importer: Importer) -> None:
        self._examples, self._classes, self._seed = split.examples, len(split.classes), settings.train.seed
        self._has_stored_proposals = settings.proposals.source is not None
        self._functions = []
        for named in settings.train.augment:
            function = importer(named.name, "train.augment")
            check_options(function, named.options, "train.augment: sample, rng, draw and the options", 3)
            self._functions.append((named.name, partial(function, **named.options)))

    def __call__(self, example: Example, step: int, slot: int) -> Example:
        """`example` as the functions leave it. Unless its pixels changed, it keeps its file."""
        sample = original = _sample_of(example)
        for position in range(len(self._functions)):
            sample = self._apply(position, sample, step, slot)
        changed = replace(example, boxes=sample.boxes, labels=sample.labels, crowd=sample.crowd)
        if np.array_equal(sample.image, original.image):
            return changed
        size = sample.image.shape[0], sample.image.shape[1]
        return replace(changed, source=sample.image, size=size, identity=None, is_augmented=True)

    def check(self) -> None:
        """Try each function twice on a few images, and refuse one that does not repeat."""
        for slot in range(_TRIALS):
            sample = _sample_of(self._examples[slot * len(self._examples) // _TRIALS])
            for position, (name, _) in enumerate(self._functions):
                sample, again = (self._apply(position, sample, 0, slot) for _ in range(2))
                if not _are_equal(sample, again):
                    raise InputError(
                        f"train.augment: {name} gave two results for the same image and generator, so a run "
                        "would not repeat or resume. Draw from its `rng`, or seed your library from that"
                    )

    def _apply(self, position: int, sample: TrainingSample, step: int, slot: int) -> TrainingSample:
        name, function = self._functions[position]
        rng = stream(self._seed, "augment", step, slot, position)

        def draw() -> TrainingSample:
            return _sample_of(self._examples[int(rng.integers(len(self._examples)))])

        # A copy, so that the function may edit it in place.
        returned = function(deepcopy(sample), rng, draw)
        try:
            result = _within_the_image(_checked(returned, self._classes))
        except ValueError as error:
            raise InputError(f"train.augment: {name} {error}") from None
        if self._has_stored_proposals and (
            result.image.shape != sample.image.shape or not np.array_equal(result.boxes, sample.boxes)
        ):
            raise InputError(
                f"train.augment: {name} moves the objects, and the boxes of proposals.source would not follow"
            )
        return result


def _are_equal(first: Iterable[Any], second: Iterable[Any]) -> bool:
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def _sample_of(example: Example) -> TrainingSample:
    return deepcopy(TrainingSample(pixels(example), example.boxes, example.labels, example.crowd))


def _checked(returned: Any, classes: int) -> TrainingSample:
    """What a function returned, in the usual dtypes. The ValueError continues the function's name."""
    if not isinstance(returned, TrainingSample):
        raise ValueError(f"must return a sample, as from sample._replace(...), not {type(returned).__name__}")
    try:
        image, boxes = np.asarray(returned.image), np.asarray(returned.boxes, np.float32)
        labels, crowd = np.asarray(returned.labels, np.float64), np.asarray(returned.crowd, bool)
    except (ValueError, TypeError) as error:
        raise ValueError(f"returned a field that is no array of numbers: {error}") from None
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise ValueError(f"must return a uint8 image (H, W, 3), not {image.dtype} of shape {image.shape}")
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,) or not labels.shape == crowd.shape == boxes.shape[:1]:
        raise ValueError(
            "must return boxes (G, 4), labels (G,) and crowd (G,), "
            f"not {boxes.shape}, {labels.shape} and {crowd.shape}"
        )
    if not np.isfinite(boxes).all():
        raise ValueError("returned a box that is not finite")
    if (backwards := (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
        raise ValueError(f"returned the box {boxes[backwards][0].tolist()}, which is not (x1, y1, x2, y2)")
    if (unknown := ~np.isin(labels, np.arange(classes))).any():
        raise ValueError(f"returned the label {labels[unknown][0]:g}, and the classes are 0 to {classes - 1}")
    return TrainingSample(np.ascontiguousarray(image), boxes, labels.astype(np.int32), crowd)


def _within_the_image(sample: TrainingSample) -> TrainingSample:
    """Clip the boxes. One with no area goes, and one that is mostly outside becomes a crowd region."""
    height, width = sample.image.shape[:2]
    clipped = np.clip(sample.boxes, 0, np.array([width, height] * 2, np.float32))
    whole, visible = (np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) for boxes in (sample.boxes, clipped))
    crowd, kept = sample.crowd | (visible < MIN_VISIBLE_SHARE * whole), visible > 0
    return TrainingSample(sample.image, clipped[kept], sample.labels[kept], crowd[kept])

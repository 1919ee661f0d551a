"""Planned views to padded batches, loaded ahead on threads."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from frcnn.batches.plan import Size, StepPlan, View
from frcnn.batches.transforms import view_boxes, view_image
from frcnn.data.images import pixels
from frcnn.data.records import MIN_VISIBLE_SHARE, Example, Image
from frcnn.randomness import stream

Loaded = TypeVar("Loaded")


class Batch(NamedTuple):
    """B images with up to G ground-truth boxes each, as arrays or tensors. Padding is zeros.

    Examples:
        >>> class NoSmallObjects(frcnn.Method):
        ...     def label_anchors(self, rpn, batch):
        ...         is_wide = batch.boxes[..., 2] - batch.boxes[..., 0] > 8
        ...         return super().label_anchors(rpn, batch._replace(is_object=batch.is_object & is_wide))
    """

    images: Any  # uint8 (B, height, width, 3)
    sizes: Any  # int32 (B, 2), before padding
    boxes: Any  # float32 (B, G, 4), the ground truth
    labels: Any  # int32 (B, G)
    is_object: Any  # bool (B, G)
    is_crowd: Any  # bool (B, G); padding is neither
    seeds: Any  # int32 (B, 2), each image's key for the random draws inside the step
    maps: Any = ()  # a frozen backbone's, each (B, height, width, channels), where it ran ahead of the step
    image_ids: Any = ()  # strings (B,)
    proposals: Any = ()  # float32 (B, R, 5): a box and a logit from `proposals.source`, without which R is 0
    flipped: Any = ()  # bool (B,), which images are mirrored

    def only(self, image: int) -> "Batch":
        """One image, as a batch of tensors."""
        return tf.nest.map_structure(lambda field: tf.convert_to_tensor(field[image : image + 1]), self)


# Gives a view's pixels, and any maps (height, width, channels) of it.
ViewLoader = Callable[[Example, View], tuple[Image, Sequence[np.ndarray]]]


class SourceProposals(NamedTuple):
    """Proposals that come with each image."""

    of: Callable[[Example], np.ndarray]  # (N, 5) boxes in its own pixels and their logits, best first
    rows: int  # how many to keep


def load_pixels(example: Example, view: View) -> tuple[Image, Sequence[np.ndarray]]:
    return view_image(pixels(example), view), ()


def batch_spec(images: int, maps: Sequence[tf.TensorSpec] = (), proposals: int = 0) -> Batch:
    """One signature for every image size and box count, so that the step is traced once."""
    return Batch(
        tf.TensorSpec((images, None, None, 3), tf.uint8),
        tf.TensorSpec((images, 2), tf.int32),
        tf.TensorSpec((images, None, 4), tf.float32),
        tf.TensorSpec((images, None), tf.int32),
        tf.TensorSpec((images, None), tf.bool),
        tf.TensorSpec((images, None), tf.bool),
        tf.TensorSpec((images, 2), tf.int32),
        tuple(tf.TensorSpec((images, *spec.shape[1:]), spec.dtype) for spec in maps),
        tf.TensorSpec((images,), tf.string),
        tf.TensorSpec((images, proposals, 5), tf.float32),
        tf.TensorSpec((images,), tf.bool),
    )


def make_batch(
    examples: Sequence[Example],
    plan: StepPlan,
    slots: range,
    seed: int,
    step: int,
    show: ViewLoader = load_pixels,
    given: SourceProposals | None = None,
) -> Batch:
    """Load the images at `slots` of a step's plan."""
    views = [plan.views[slot] for slot in slots]
    shown = [plan.augmented[slot] if plan.augmented else examples[plan.views[slot].example] for slot in slots]
    shape = (len(views), max(1, *(len(example.boxes) for example in shown)))
    images, maps = zip(*map(show, shown, views), strict=True)
    batch = Batch(
        images=_stacked(images, plan.canvas),
        maps=tuple(
            _stacked(level, _cells(plan.canvas, views[0], level[0])) for level in zip(*maps, strict=True)
        ),
        sizes=np.array([view.size for view in views], np.int32),
        image_ids=np.array([str(examples[view.example].id).encode(errors="replace") for view in views]),
        proposals=np.zeros((len(views), given.rows if given else 0, 5), np.float32),
        flipped=np.array([view.flip for view in views], bool),
        boxes=np.zeros((*shape, 4), np.float32),
        labels=np.zeros(shape, np.int32),
        is_object=np.zeros(shape, bool),
        is_crowd=np.zeros(shape, bool),
        seeds=np.array(
            [stream(seed, "step", step, slot).integers(2**31, size=2) for slot in slots], np.int32
        ),
    )
    for row, (example, view) in enumerate(zip(shown, views, strict=True)):
        count = len(example.boxes)
        batch.boxes[row, :count], visible = view_boxes(example.boxes, example.size, view)
        batch.labels[row, :count] = example.labels
        batch.is_object[row, :count] = ~example.crowd & (visible >= MIN_VISIBLE_SHARE)
        batch.is_crowd[row, :count] = ~batch.is_object[row, :count] & (visible > 0)
        if given:
            found = given.of(examples[view.example])
            boxes, visible = view_boxes(found[:, :4], example.size, view)
            kept = np.column_stack([boxes, found[:, 4]])[visible >= MIN_VISIBLE_SHARE][: given.rows]
            batch.proposals[row, : len(kept)] = kept
    return batch


def _cells(canvas: Size, view: View, own: np.ndarray) -> Size:
    """The size of a map of the whole canvas, given that of one view, which was padded to a multiple of 32."""
    stride = math.ceil(view.size[0] / 32) * 32 // len(own)
    return canvas[0] // stride, canvas[1] // stride


def _stacked(arrays: Sequence[np.ndarray], size: Size) -> np.ndarray:
    if len(arrays) == 1 and arrays[0].shape[:2] == size:
        return arrays[0][None]
    stack = np.zeros((len(arrays), *size, arrays[0].shape[2]), arrays[0].dtype)
    for row, array in zip(stack, arrays, strict=True):
        row[: array.shape[0], : array.shape[1]] = array
    return stack


class LoadedAhead(Generic[Loaded]):
    """`load(number)` for each of `numbers`, in order, on `workers` threads.

    tf.data would load one at a time under op determinism, and keep only the text of an error.
    """

    def __init__(self, load: Callable[[int], Loaded], numbers: range, workers: int) -> None:
        self._load, self._numbers, self._ahead = load, iter(numbers), 2 * workers
        self._threads = ThreadPoolExecutor(workers)
        self._waiting: deque[Future[Loaded]] = deque()

    def __iter__(self) -> Iterator[Loaded]:
        return self

    def __next__(self) -> Loaded:
        for number in islice(self._numbers, self._ahead + 1 - len(self._waiting)):
            self._waiting.append(self._threads.submit(self._load, number))
        if not self._waiting:
            raise StopIteration
        return self._waiting.popleft().result()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

"""Planned views to padded batches, loaded ahead on threads."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from frcnn.data.images import pixels
from frcnn.data.plan import StepPlan
from frcnn.data.records import Example
from frcnn.data.transforms import MIN_VISIBLE_SHARE, view_boxes, view_image
from frcnn.randomness import stream


class Batch(NamedTuple):
    """B images with up to G true boxes each, as arrays or tensors. Padding is zeros."""

    images: Any  # uint8 (B, height, width, 3)
    sizes: Any  # int32 (B, 2), before padding
    boxes: Any  # float32 (B, G, 4)
    labels: Any  # int32 (B, G)
    is_object: Any  # bool (B, G)
    is_crowd: Any  # bool (B, G); padding is neither
    seeds: Any  # int32 (B, 2), each image's key for the random draws inside the step


def batch_spec(images: int) -> Batch:
    """One signature for every image size and box count, so that the step is traced once."""
    return Batch(
        tf.TensorSpec((images, None, None, 3), tf.uint8),
        tf.TensorSpec((images, 2), tf.int32),
        tf.TensorSpec((images, None, 4), tf.float32),
        tf.TensorSpec((images, None), tf.int32),
        tf.TensorSpec((images, None), tf.bool),
        tf.TensorSpec((images, None), tf.bool),
        tf.TensorSpec((images, 2), tf.int32),
    )


def make_batch(examples: Sequence[Example], plan: StepPlan, slots: range, seed: int, step: int) -> Batch:
    """Load the images at `slots` of a step's plan."""
    views = [plan.views[slot] for slot in slots]
    shape = (len(views), max(1, *(len(examples[view.example].boxes) for view in views)))
    batch = Batch(
        images=np.zeros((len(views), *plan.canvas, 3), np.uint8),
        sizes=np.array([view.size for view in views], np.int32),
        boxes=np.zeros((*shape, 4), np.float32),
        labels=np.zeros(shape, np.int32),
        is_object=np.zeros(shape, bool),
        is_crowd=np.zeros(shape, bool),
        seeds=np.array(
            [stream(seed, "step", step, slot).integers(2**31, size=2) for slot in slots], np.int32
        ),
    )
    for row, view in enumerate(views):
        example = examples[view.example]
        batch.images[row, : view.size[0], : view.size[1]] = view_image(pixels(example), view)
        count = len(example.boxes)
        batch.boxes[row, :count], visible = view_boxes(example.boxes, example.size, view)
        batch.labels[row, :count] = example.labels
        batch.is_object[row, :count] = ~example.crowd & (visible >= MIN_VISIBLE_SHARE)
        batch.is_crowd[row, :count] = ~batch.is_object[row, :count] & (visible > 0)
    return batch


def load_ahead(load: Callable[[int], Batch], numbers: range, workers: int) -> Generator[Batch, None, None]:
    """`load(number)` for each of `numbers`, in order, on `workers` threads.

    tf.data would load one at a time under op determinism, and keep only the text of an error.
    """
    with ThreadPoolExecutor(workers) as threads:
        waiting: deque[Future[Batch]] = deque()
        try:
            for number in numbers:
                waiting.append(threads.submit(load, number))
                if len(waiting) > 2 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)

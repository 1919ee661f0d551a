"""Planned views to padded batches, loaded ahead by tf.data."""

from collections.abc import Callable, Iterator, Sequence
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


def load_ahead(load: Callable[[int], Batch], numbers: range, spec: Batch, workers: int) -> Iterator[Batch]:
    """`load(number)` for each of `numbers`, in order, on `workers` threads."""

    def as_tensors(number: tf.Tensor) -> list[tf.Tensor]:
        return tf.numpy_function(lambda n: list(load(int(n))), [number], [field.dtype for field in spec])

    options = tf.data.Options()
    options.autotune.enabled = False  # Nothing here is tuned, and the tuner's thread can hold up the exit.
    dataset = tf.data.Dataset.range(numbers.start, numbers.stop, numbers.step).with_options(options)
    batches = iter(dataset.map(as_tensors, workers, deterministic=True).prefetch(workers))
    for number in numbers:
        try:
            yield Batch(*next(batches))
        except tf.errors.OpError:
            # tf.data wraps an exception in one of its own. Loading again, here, raises the original.
            yield load(number)

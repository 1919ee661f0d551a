import itertools
import math

import numpy as np
import pytest
import tensorflow as tf

from frcnn.model.features import as_features
from frcnn.model.roi_align import blend_by_gather, blend_by_sparse_product, roi_align
from frcnn.settings.model import ModelSettings
from proposal.gradients import check_gradient

BLENDS = pytest.mark.parametrize("blend", [blend_by_gather, blend_by_sparse_product])
SINGLE = {"neck": "single", "anchor_sizes": ((32,),)}


def bilinear(image, y, x):
    height, width = image.shape[:2]
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    rows = np.maximum(1 - np.abs(np.arange(height) - np.clip(y, 0, height - 1)), 0)
    columns = np.maximum(1 - np.abs(np.arange(width) - np.clip(x, 0, width - 1)), 0)
    return np.einsum("y,x,yxc", rows, columns, image)


def plain_roi_align(maps, box, settings):
    size, samples = settings.roi_size, settings.roi_samples
    side = math.sqrt(max((box[2] - box[0]) * (box[3] - box[1]), 1e-9))
    level = int(np.clip(math.floor(4 + math.log2(side / settings.roi_canonical_size)), 2, 5))
    x1, y1, x2, y2 = box / 2**level - (0.5 if settings.roi_aligned else 0)
    width, height = (extent if settings.roi_aligned else max(extent, 1) for extent in (x2 - x1, y2 - y1))
    pooled = np.zeros((size, size, maps[0].shape[-1]))
    for i, j in itertools.product(range(size * samples), repeat=2):
        y, x = y1 + height * (i + 0.5) / (size * samples), x1 + width * (j + 0.5) / (size * samples)
        pooled[i // samples, j // samples] += bilinear(maps[level - 2], y, x) / samples**2
    return pooled


@BLENDS
def test_a_ramp_gives_the_centres_of_the_bins(blend):
    ramp = np.broadcast_to((np.arange(8, dtype=np.float32) + 0.5)[:, None] * 16, (1, 8, 8, 1))  # x in pixels
    boxes = tf.constant([[[20.0, 16, 100, 64]]])
    pooled = roi_align(as_features([tf.constant(ramp)]), boxes, ModelSettings(**SINGLE, roi_size=2), blend)
    np.testing.assert_allclose(pooled[0, 0, :, :, 0], [[40, 80], [40, 80]], rtol=1e-6)


@BLENDS
@pytest.mark.parametrize(("aligned", "samples"), [(True, 2), (False, 2), (True, 1), (True, 3)])
def test_it_matches_a_plain_loop_on_every_level_and_past_the_border(blend, aligned, samples):
    random = np.random.default_rng(0)
    settings = ModelSettings(roi_size=3, roi_samples=samples, roi_aligned=aligned, roi_canonical_size=40)
    maps = [random.normal(size=(2, 128 // s, 192 // s, 3)).astype(np.float32) for s in settings.strides]
    corner = random.uniform(-20, 110, (2, 12, 2))
    boxes = np.concatenate([corner, corner + np.exp(random.uniform(1, 5.5, (2, 12, 2)))], -1).astype(
        np.float32
    )
    boxes[0, :3] = [[0, 0, 192, 128], [0, 0, 0, 0], [10, 10, 50, 50]]  # whole, empty, exactly canonical
    pooled = roi_align(as_features(list(map(tf.constant, maps))), tf.constant(boxes), settings, blend)
    expected = [plain_roi_align([x[i] for x in maps], box, settings) for i in range(2) for box in boxes[i]]
    np.testing.assert_allclose(np.concatenate(pooled), expected, atol=2e-5)


@BLENDS
def test_both_gradients_match_finite_differences(blend):
    features = np.random.default_rng(1).normal(size=(1, 5, 6, 1)).astype(np.float32)
    boxes = np.array([[[13, 9, 71, 60], [30.5, 21, 49, 43]]], np.float32)
    settings = ModelSettings(**SINGLE, roi_size=2)
    check_gradient(lambda x, boxes: roi_align(as_features([x]), boxes, settings, blend), features, boxes)


@BLENDS
def test_the_gradient_repeats_to_the_bit_and_loses_nothing_where_boxes_overlap(blend):
    random = np.random.default_rng(2)
    features = tf.constant(random.normal(size=(1, 38, 50, 64)), tf.float32)
    boxes = tf.constant(random.normal([200, 200, 400, 400], 10, (1, 128, 4)), tf.float32)

    @tf.function(autograph=False)
    def gradient(x):
        return tf.gradients(roi_align(as_features([x]), boxes, ModelSettings(**SINGLE), blend), x)[0]

    first = gradient(features).numpy()
    assert first.sum(dtype=np.float64) == pytest.approx(128 * 7 * 7 * 64, rel=1e-5)
    for _ in range(20):
        np.testing.assert_array_equal(gradient(features), first)

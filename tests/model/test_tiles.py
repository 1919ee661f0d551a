"""Large images in tiles: for the backbone in testing, and as views in training."""

import numpy as np
import pytest
import tensorflow as tf

import frcnn as package
from frcnn.batches.plan import Planner
from frcnn.batches.transforms import view_boxes
from frcnn.data.images import read_image
from frcnn.data.records import Example
from frcnn.model.tiles import maps_by_tiles
from frcnn.settings.train import InputSettings
from proposal.boxes import iou
from small_runs import frcnn


def local(images, sizes):
    """A backbone that sees 16 pixels around each cell, and blanks the padding."""
    rows, columns = (tf.range(tf.shape(images)[1 + axis]) < sizes[0, axis] for axis in (0, 1))
    images = tf.where((rows[:, None] & columns)[None, ..., None], images, 0.0)
    blurred = tf.nn.max_pool2d(images, 33, 1, "SAME") + images
    return [tf.nn.avg_pool2d(blurred, stride, stride, "VALID") for stride in (4, 32)]


@pytest.mark.parametrize("size", [(20, 31), (128, 129), (100, 500), (330, 270)])
@pytest.mark.parametrize("tile", [128, 192])
def test_a_backbone_that_looks_no_further_than_the_overlap_gives_the_same_maps(size, tile):
    canvas = tf.random.stateless_uniform((1, *(-(-side // 32) * 32 for side in size), 3), (0, 0))

    def within_a_tile(images, sizes):
        with tf.control_dependencies([tf.debugging.assert_less_equal(tf.shape(images)[1:3], tile)]):
            return local(tf.identity(images), sizes)

    found = maps_by_tiles(within_a_tile, canvas, tf.constant(size), tile)
    for ours, whole in zip(found, local(canvas, tf.constant([size])), strict=True):
        np.testing.assert_allclose(ours, whole, rtol=1e-6)


@pytest.mark.parametrize("empty_share", [0, 0.1, 1])
def test_training_shows_the_tiles_of_one_grid_and_mostly_those_with_objects(empty_share):
    boxes = np.float32([[10, 10, 20, 20], [900, 500, 910, 510]])
    example = Example(
        1, "a", np.zeros((512, 960, 3), np.uint8), (512, 960), boxes, np.zeros(2, np.int32), np.zeros(2, bool)
    )
    settings = InputSettings(0, 1, (512, 512), tile=288, empty_share=empty_share)
    planner = Planner([example], settings)
    views = [planner(step).views[0] for step in range(600)]
    empty = np.mean([view_boxes(boxes, example.size, view)[1].max() < 1 for view in views])
    assert empty == pytest.approx(min(empty_share, 6 / 8), abs=0.05)
    unflipped = {(top, 672 - left if flip else left) for _, flip, _, (top, left), _ in views}
    grid = {(top, left) for top in (0, 224) for left in (0, 224, 448, 672)}
    assert unflipped == (grid if empty_share else {(0, 0), (224, 672)})


@pytest.mark.slow
def test_detect_and_both_exports_tile_alike(trained_run, scenes, tmp_path):
    import onnxruntime

    image = np.tile(read_image(scenes / "val/3.png"), (2, 3, 1))
    whole = {"test.short_side": 256, "test.max_side": 384}
    tiled = package.load(trained_run, settings=whole | {"test.tile": 160}).detect(image)
    untiled = package.load(trained_run, settings=whole).detect(image)
    assert (tiled.scores > 0.5).sum() >= 6 and not np.array_equal(tiled.scores, untiled.scores)
    # This backbone sees further than the overlap, so an object on a seam keeps its place but not its score.
    assert iou(tiled.boxes[:6], untiled.boxes[untiled.scores > 0.1]).max(axis=1).min() > 0.7
    for kind in ("saved_model", "onnx"):
        flags = ["--set", "test={short_side: 256, max_side: 384, tile: 160}", "--out", tmp_path / kind]
        assert frcnn("export", trained_run, "--format", kind, *flags).status == 0
    saved = tf.saved_model.load(tmp_path / "saved_model")
    session = onnxruntime.InferenceSession(tmp_path / "onnx")
    for scores in (saved.detect(image)["scores"], session.run(["scores"], {"image": image})[0]):
        np.testing.assert_allclose(scores[:6], tiled.scores[:6], atol=1e-4)

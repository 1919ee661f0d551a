"""`train.augment`."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from frcnn import InputError
from frcnn.batches.augment import Augmentation
from frcnn.batches.plan import View
from frcnn.custom_code.import_paths import import_callable
from frcnn.data.records import Category, Example, Split
from frcnn.features.frozen import frozen_features
from frcnn.model.detector import Detector
from frcnn.settings.config import load_config
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from small_runs import LOOK_ALIKES, frcnn, set_flags

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def painted(number):
    """A black image with one rectangle, in the channel of its label."""
    random, label = np.random.default_rng(number), number % 3
    image = np.zeros((*random.integers(90, 130, 2), 3), np.uint8)
    left, top, right, bottom = *random.integers(20, 35, 2), *random.integers(55, 70, 2)
    image[top:bottom, left:right, label] = 200
    box = np.float32([[left, top, right, bottom]])
    return Example(number, str(number), image, image.shape[:2], box, np.int32([label]), np.zeros(1, bool))


SPLIT = Split("train", tuple(Category(i, str(i)) for i in range(3)), list(map(painted, range(9))))


def augmentation(*functions, **settings):
    config = load_config("demo", {"train.augment": list(functions)} | settings)
    return Augmentation(SPLIT, config, import_callable)


def replaced(**fields):
    return {"name": "own_training:replaced", "options": fields}


def fed(functions, size=4, workers=1, first=0):
    """Steps 2 and 3, each field with its passes joined."""
    train = load_config("demo", {"train.steps": 4, "train.workers": workers}).train
    feed = Feed(SPLIT.examples, train, Cluster(1), size, first, augmentation=augmentation(*functions))
    steps = [[batch for (batch,) in feed.next_step()] for _ in range(first, 4)][-2:]
    feed.close()
    return [
        [np.concatenate([getattr(x, key) for x in step]) for key in ("images", "boxes", "labels")]
        for step in steps
    ]


def assert_boxes_fit_the_paint(image, boxes, labels, slack=1.5):
    rows, columns = np.mgrid[: len(image), : image.shape[1]] + 0.5
    for label in range(3):

        def covered(margin, label=label):
            inside = [
                (columns > x1 - margin)
                & (columns < x2 + margin)
                & (rows > y1 - margin)
                & (rows < y2 + margin)
                for x1, y1, x2, y2 in boxes[labels == label]
            ]
            return np.any([np.zeros_like(rows, bool), *inside], axis=0)

        paint = image[..., label].astype(int) - image.min(axis=2) > 70
        assert paint[covered(-slack)].all() and not paint[~covered(slack)].any()


def test_a_step_is_the_same_with_any_workers_or_passes_and_after_a_resume():
    functions = ["own_training:beside_another", "own_training:noisy"]
    expected = fed(functions)
    assert not np.array_equal(expected[0][0], expected[1][0])
    for options in ({"workers": 4, "size": 1}, {"first": 2}):
        np.testing.assert_equal(fed(functions, **options), expected)
    np.testing.assert_equal(SPLIT.examples[0].source, painted(0).source)


def test_an_image_of_a_new_size_is_scaled_and_flipped_with_its_boxes():
    for step in fed(["own_training:beside_another"]):
        assert step[0].shape[2] == 192 and step[1].shape == (4, 2, 4)
        for image, boxes, labels in zip(*step, strict=True):
            assert_boxes_fit_the_paint(image, boxes, labels)


@pytest.mark.parametrize(
    ("function", "boxes"),
    [({"name": "mosaic:mosaic", "options": {"probability": 1}}, 4), ("keras_transforms:shift_and_jitter", 1)],
)
def test_the_examples_boxes_follow_their_pixels(monkeypatch, function, boxes):
    monkeypatch.syspath_prepend(EXAMPLES)
    augment = augmentation(function)
    augment.check()
    for slot, example in enumerate(SPLIT.examples):
        new = augment(example, 0, slot)
        assert len(new.boxes) == boxes and np.abs(new.boxes[0] - example.boxes[0]).max() > 0
        assert_boxes_fit_the_paint(new.source, new.boxes, new.labels)
    empty = dataclasses.replace(example, boxes=new.boxes[:0], labels=new.labels[:0], crowd=new.crowd[:0])
    assert len(augment(empty, 0, 0).boxes) == boxes - 1


def test_boxes_are_clipped_and_one_that_is_mostly_outside_is_ignored():
    boxes = [[-5, 0, 15, 10], [-30, 0, 10, 10], [-9, 0, -1, 10], [5, 5, 5, 9]]
    new = augmentation(replaced(boxes=boxes, labels=[0, 1, 2, 0], crowd=[False] * 4))(painted(0), 0, 0)
    assert new.boxes.tolist() == [[0, 0, 15, 10], [0, 0, 10, 10]]
    assert (new.labels.tolist(), new.crowd.tolist(), new.is_augmented) == ([0, 1], [False, True], False)
    assert augmentation(replaced(boxes=[], labels=[], crowd=[]))(painted(0), 0, 0).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        ("own_training:forgetful", "forgetful must return a sample"),
        ("own_training:unseeded", "unseeded gave two results"),
        ("own_training:linear", "do not fit linear"),
        (replaced(image=[[[0.5] * 3]]), r"replaced must return a uint8 image \(H, W, 3\), not float64"),
        (replaced(boxes=[[1, 2, 3]]), r"replaced must return boxes .* not \(1, 3\), \(1,\) and \(1,\)"),
        (replaced(labels=[0, 1]), r"not \(1, 4\), \(2,\) and \(1,\)"),
        (replaced(labels=[3]), "the label 3, and the classes are 0 to 2"),
        (replaced(boxes=[[20, 20, 5, 5]]), r"is not \(x1, y1, x2, y2\)"),
    ],
)
def test_a_wrong_result_names_its_function(function, said):
    with pytest.raises(InputError, match=said):
        augmentation("own_training:unchanged", function).check()


def test_stored_proposals_go_only_with_functions_that_move_nothing():
    augmentation("own_training:noisy", **{"proposals.source": "boxes.json"}).check()
    with pytest.raises(InputError, match="beside_another moves the objects"):
        augmentation("own_training:beside_another", **{"proposals.source": "boxes.json"}).check()


def test_changed_pixels_neither_read_the_feature_cache_nor_fill_it(tmp_path):
    config = load_config("demo", {"train.feature_cache": str(tmp_path)})
    detector = Detector(config.model, 3, 0)
    detector.backbone.trainable = False
    frozen, view = frozen_features(detector, config.train), View(0, False, (96, 96), (0, 0), (96, 96))
    stored = frozen.of_view(painted(0), view)
    same, changed = (
        augmentation(f"own_training:{name}")(painted(0), 0, 0) for name in ("unchanged", "noisy")
    )
    np.testing.assert_equal(frozen.of_view(same, view), stored)
    image, maps = frozen.of_view(changed, view)
    expected = detector.backbone_maps(np.float32(image[None]), np.int32([[96, 96]]))
    np.testing.assert_allclose(maps[-1], expected[-1][0], atol=1e-5)
    assert image.mean() != stored[0].mean() and (frozen.store.hits, frozen.store.misses) == (1, 1)


def test_the_sheet_shows_the_result(scenes, tmp_path):
    def sheet(*functions):
        flags = set_flags(LOOK_ALIKES | {"train.augment": json.dumps(functions)})
        assert frcnn("check-data", scenes, "--sheet", tmp_path / "sheet.png", *flags).status == 0
        return np.asarray(PIL.Image.open(tmp_path / "sheet.png"))

    np.testing.assert_array_equal(sheet("own_training:unchanged"), sheet())
    assert sheet("own_training:noisy").mean() < sheet().mean()

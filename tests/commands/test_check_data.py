"""`frcnn check-data` and its survey."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner

from dataset_files import coco, write_coco, write_json, write_voc
from frcnn.commands.check_data import command
from frcnn.data.survey import AnchorPlan, best_anchor_overlap
from frcnn.errors import InputError
from proposal.boxes import base_anchors, grid_anchors, iou


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).stdout


def report(*arguments):
    return json.loads(run(*arguments, "--json"))


@pytest.fixture
def root(tmp_path):
    train = coco()
    train["annotations"].append(train["annotations"][0] | {"id": 9, "bbox": [3, 3, 0, 5]})
    write_coco(tmp_path / "train/_annotations.coco.json", tmp_path / "train", train)
    write_coco(tmp_path / "valid/_annotations.coco.json", tmp_path / "valid", coco("b"))
    write_coco(
        tmp_path / "test/_annotations.coco.json", tmp_path / "test", coco("c", [[("cat", 1, 1, 41, 41)]])
    )
    shutil.copy(tmp_path / "train/a0.jpg", tmp_path / "valid/b2.jpg")
    return tmp_path


def test_a_folder_reports_both_splits(root):
    found = report(root)
    assert (found["images"], found["boxes"], found["classes"]) == (5, 6, {"cat": 2, "dog": 4})
    train, valid = found["splits"].values()
    assert (train["empty_images"], train["most_in_one_image"]) == (1, 2)
    assert (train["box_side"]["0"], train["box_ratio"]["100"]) == (10, 1.5)
    assert train["repairs"][0]["records"] == ["annotations[3] on a0.jpg"]
    assert valid["repairs"][0]["records"] == ["b2.jpg"]  # training keeps its only cat

    text = run(root)
    for line in (
        "train: 3 images, 3 boxes",
        "boxes dropped: 1",
        "the same file is trained on",
        "Not trained on or scored: test",
    ):
        assert line in text
    assert ["dog", "2", "2"] in [line.split() for line in text.splitlines()]


def test_one_split(root):
    found = report(root, "--split", "test")
    assert (found["images"], found["boxes"], found["classes"]) == (1, 1, {"cat": 1, "dog": 0})
    assert found["splits"]["test"]["box_sizes"] == {"small": 0, "medium": 1, "large": 0}


def test_a_dataset_without_splits_is_counted_whole(tmp_path):
    write_voc(tmp_path, tmp_path)
    found = report(tmp_path)
    assert (found["images"], found["boxes"]) == (3, 3)
    assert "1 of the 3 images in 'all' are held out" in found["notes"][0]
    assert report(tmp_path / "a0.xml")["classes"] == {"cat": 1, "dog": 1}


def test_a_bare_file_needs_no_images(tmp_path):
    data = coco()
    data["annotations"][0]["bbox"] = [100, 5, 9, 9]  # outside its image
    path = write_json(tmp_path / "bare.json", data)
    assert report(path)["boxes"] == 2
    assert report(path, "--set", "data.classes=[dog]")["classes"] == {"dog": 2}
    with pytest.raises(InputError, match="need the dataset's folder"):
        run(path, "--sheet", tmp_path / "sheet.png")


def test_a_file_without_boxes(tmp_path):
    assert "2 images, 0 boxes" in run(write_json(tmp_path / "bare.json", coco(boxes=[[], []])))


def test_the_sheet_shows_the_images_with_objects(root):
    run(root, "--sheet", root / "out/sheet.png")
    assert PIL.Image.open(root / "out/sheet.png").size == (2 * 480 + 18, 360 + 19 + 12)  # with a title


def test_the_sheet_reaches_the_end_of_the_split(tmp_path, monkeypatch):
    train = coco(boxes=[[("cat", 1, 1, 41, 41)]] * 23)
    write_coco(tmp_path / "train/_annotations.coco.json", tmp_path / "train", train)
    write_coco(tmp_path / "valid/_annotations.coco.json", tmp_path / "valid", coco("b"))
    shown = []
    monkeypatch.setattr("frcnn.diagnostics.check_data.save_sheet", lambda _, titles, __: shown.extend(titles))
    run(tmp_path, "--sheet", tmp_path / "sheet.png")
    assert shown == [f"a{number}.jpg" for number in range(0, 23, 2)]


@pytest.mark.parametrize("name", ["train/a1.jpg", "valid/../train/a1.jpg", "test/c0.jpg"])
def test_the_sheet_replaces_no_image_of_any_split(root, name):
    before = (root / name).read_bytes()
    with pytest.raises(InputError, match="the input"):
        run(root, "--sheet", root / name)
    assert (root / name).read_bytes() == before


@pytest.mark.parametrize("name", ["sheet.png", "sheet.jpg"])
def test_a_sheet_in_the_datasets_folder_can_be_drawn_again(root, name):
    run(root, "--sheet", root / name)
    first = (root / name).read_bytes()
    run(root, "--sheet", root / name, "--split", "test")
    assert (root / name).read_bytes() != first


def test_coverage_follows_the_recipes_anchors_and_scale(tmp_path):
    path = write_json(tmp_path / "bare.json", coco(boxes=[[("cat", 8, 8, 24, 24)]]))
    scaled = ["--set", "train.short_side=[96, 96]", "--set", "model.neck=single", "--set"]
    fitting = report(path, *scaled, "model.anchor_sizes=[[32]]")["splits"]["bare.json"]
    assert fitting["box_side_in_training"]["50"] == 32
    assert fitting["anchor_coverage"] == {"0.3": 1, "0.5": 1, "0.7": 1}
    text = run(path, *scaled, "model.anchor_sizes=[[50]]")  # IoU (32 / 50) ** 2
    assert "100% at IoU 0.3, 0% at IoU 0.5" in text
    assert "covered poorly" in text


def test_the_best_overlap_is_that_of_a_search_over_every_anchor():
    size, plan = (90, 130), AnchorPlan((8, 32), ((16, 24), (64, 96)), (0.5, 1, 3), 90, 130)
    points = np.random.default_rng(0).uniform(0, size[::-1], (300, 2, 2))
    boxes = np.sort(points, axis=1).reshape(-1, 4)
    anchors = [
        grid_anchors(base_anchors(sizes, plan.ratios), (-(-size[0] // stride), -(-size[1] // stride)), stride)
        for stride, sizes in zip(plan.strides, plan.sizes, strict=True)
    ]
    expected = iou(boxes.astype(np.float32), np.concatenate(anchors)).max(axis=1)
    np.testing.assert_allclose(best_anchor_overlap(boxes, np.tile(size, (300, 1)), plan), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "images", "boxes", "classes"),
    [("roboflow", 63, 582, 7), ("cvat", 100, 273, 20), ("via", 50, 49, 1), ("mediapipe", 10, 17, 2)],
)
def test_real_exports(real_data, name, images, boxes, classes):
    found = report(real_data / f"exports/{name}.json")
    assert (found["images"], found["boxes"], len(found["classes"])) == (images, boxes, classes)

"""TIDE's errors, the best threshold, the confusion matrix and the worst images, worked by hand."""

import json

import numpy as np
import PIL.Image
import pytest

from dataset_files import write_json
from frcnn import InputError, evaluate
from frcnn.data.records import Category, Example, Split
from frcnn.detections import Detections
from frcnn.evaluation import coco_metrics, report
from small_runs import frcnn

CAT, DOG = 0, 1
A, B, C, NOWHERE = ([x, 10, x + 40, 50] for x in (10, 110, 210, 310))
SHIFTED_B = [130, 10, 170, 50]  # IoU 1/3


def split_of(*images):
    """Each image is a list of (box, label) or (box, label, crowd)."""
    examples = [
        Example(
            10 * number,
            f"{number}.png",
            np.full((100, 480, 3), 128, np.uint8),
            (100, 480),
            np.float32([row[0] for row in rows]).reshape(-1, 4),
            np.int32([row[1] for row in rows]),
            np.array([len(row) > 2 for row in rows], bool),
        )
        for number, rows in enumerate(images, 1)
    ]
    return Split("val", (Category(5, "cat"), Category(3, "dog")), examples)


def found(*rows):
    boxes, labels, scores = zip(*rows, strict=True) if rows else ([], [], [])
    return Detections(np.float32(boxes).reshape(-1, 4), np.float64(scores), np.int64(labels), [])


# Two cats, and no dog to score. AP is a mean over 101 recalls, of which 51 are at most a half.
@pytest.mark.parametrize(
    ("kind", "detections", "lost"),
    [
        ("Cls", [(A, CAT, 0.9), (B, DOG, 0.8)], 50 / 101),
        ("Loc", [(A, CAT, 0.9), (SHIFTED_B, CAT, 0.8)], 50 / 101),
        ("Dupe", [(A, CAT, 0.9), (A, CAT, 0.8), (B, CAT, 0.7)], 50 / 101 / 3),
        ("Bkg", [(NOWHERE, CAT, 0.9), (A, CAT, 0.8), (B, CAT, 0.7)], 1 / 3),
        ("Miss", [(A, CAT, 0.9)], 50 / 101),
    ],
)
def test_each_kind_of_error_is_charged_alone(kind, detections, lost):
    metrics = report.score(split_of([(A, CAT), (B, CAT)]), [found(*detections)])
    nothing = dict.fromkeys(["Cls", "Loc", "Both", "Dupe", "Bkg", "Miss"], 0)
    assert metrics["errors"] == pytest.approx(nothing | {kind: lost})
    assert metrics["AP50"] == pytest.approx(1 - lost)


@pytest.mark.parametrize(
    ("detections", "lost"),
    [
        ([(A, CAT, 0.9)], {"Miss": 0.5}),
        ([(NOWHERE, CAT, 0.9), (A, CAT, 0.8)], {"Miss": 0.25, "Bkg": 0.25}),
        ([(A, CAT, 0.9), (B, CAT, 0.8)], {"Cls": 0.5}),  # the dog is found, under another name
        ([], {"Miss": 1}),
    ],
)
def test_a_class_that_is_never_detected_is_missed(detections, lost):
    errors = report.score(split_of([(A, CAT), (B, DOG)]), [found(*detections)])["errors"]
    assert {kind: value for kind, value in errors.items() if value} == pytest.approx(lost)


def test_a_misplaced_box_of_the_wrong_class_is_both():
    detections = found((SHIFTED_B, CAT, 0.9), (A, CAT, 0.8), (B, DOG, 0.7))
    errors = report.score(split_of([(A, CAT), (B, DOG)]), [detections])["errors"]
    assert {kind: lost for kind, lost in errors.items() if lost} == pytest.approx({"Both": 0.25})


def test_the_best_threshold_and_what_is_wrong_at_it(tmp_path):
    split = split_of([(A, CAT)], [(A, CAT), (B, CAT), (C, DOG)], [(A, DOG, "crowd")])
    detections = [
        found((A, CAT, 0.4)),
        found((B, DOG, 0.35), (A, CAT, 0.3), (C, DOG, 0.25), (NOWHERE, DOG, 0.2), (NOWHERE, CAT, 0.1)),
        found((A, DOG, 0.9)),  # on the crowd, so it does not count
    ]
    metrics = report.evaluate(split, detections, None, tmp_path)
    # F1 down the list is 2/5, 2/6, 4/7, 6/8, 6/9 and 6/10.
    assert metrics["best_f1"] == {"threshold": 0.25, "F1": 0.75, "precision": 0.75, "recall": 0.75}
    confusion = [tuple(cell.values()) for cell in metrics["confusion"]]
    assert confusion == [("cat", "cat", 2), ("cat", "dog", 1), ("dog", "dog", 1)]
    assert metrics["worst_images"] == [{"id": 20, "name": "2.png", "missed": 1, "wrong": 1}]
    assert "Best F1: 0.750 from a score of 0.250" in report.format_metrics(metrics)

    sheet = np.asarray(PIL.Image.open(tmp_path / "detections.png")).astype(int)
    second_image = np.ptp(sheet[6 + 45, 492:], axis=1)  # how colourful each pixel of one row is
    assert second_image[C[0]] > 50 and second_image[NOWHERE[0]] == 0
    assert PIL.Image.open(tmp_path / "worst.png").size == (492, 131)


def test_the_confusions_diagonal_is_the_right_detections_even_behind_a_better_wrong_one():
    split = split_of([(A, CAT), (B, DOG)])
    metrics = report.score(split, [found((A, DOG, 0.9), (A, CAT, 0.8), (B, DOG, 0.7))])
    assert metrics["best_f1"]["recall"] == 1
    confusion = [tuple(cell.values()) for cell in metrics["confusion"]]
    assert confusion == [("cat", "cat", 1), ("dog", "dog", 1), (None, "dog", 1)]


def test_a_threshold_does_not_part_equal_scores():
    detections = found((A, CAT, 0.5), (NOWHERE, CAT, 0.5), (C, CAT, 0.5))
    assert report.score(split_of([(A, CAT)]), [detections])["best_f1"]["F1"] == 0.5


def test_with_nothing_right_the_threshold_keeps_a_detection_for_each_object():
    split = split_of([(A, CAT), (B, CAT)])
    metrics = report.score(split, [found(*[(NOWHERE, CAT, score) for score in (0.4, 0.3, 0.2, 0.1)])])
    assert metrics["best_f1"] == {"threshold": 0.3, "F1": 0, "precision": 0, "recall": 0}
    nothing = report.score(split, [found()])
    assert nothing["best_f1"]["threshold"] is None
    assert nothing["confusion"] == [{"true": "cat", "detected": None, "count": 2}]


@pytest.fixture
def files(tmp_path):
    report.evaluate(split_of([(A, CAT)]), [found((A, CAT, 0.9))], None, tmp_path / "given")
    return {"annotations": tmp_path / "given/truth.json", "detections": tmp_path / "given/detections.json"}


def test_the_setting_chooses_the_reference(files, monkeypatch):
    monkeypatch.setattr(coco_metrics.COCOeval, "evaluate", lambda _: 1 / 0)
    assert evaluate(**files)["AP"] == 1
    with pytest.raises(ZeroDivisionError):
        evaluate(**files, settings={"test.scorer": "pycocotools"})
    with pytest.raises(InputError, match="either a RUN"):
        evaluate(**files, settings={"test.min_score": 0.5})


def test_scoring_replaces_its_own_files_and_nobody_elses(files, tmp_path):
    command = ["evaluate", *(part for key, path in files.items() for part in (f"--{key}", path))]
    assert [frcnn(*command, "--out", tmp_path / "out").status for _ in range(2)] == [0, 0]
    assert json.loads((tmp_path / "out/metrics.json").read_text())["AP"] == 1
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/metrics.json").write_text("mine")
    ended = frcnn(*command, "--out", tmp_path / "mine")
    assert ended.status == 2 and "would be lost" in ended.err
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["mine"]


def test_only_cocos_own_metrics_stop_at_100_detections(tmp_path):
    boxes = [[i % 20 * 30, i // 20 * 30, 20, 20] for i in range(300)]
    rows = [{"id": i + 1, "image_id": 1, "category_id": 1, "bbox": box} for i, box in enumerate(boxes)]
    image = {"id": 1, "file_name": "a.jpg", "width": 600, "height": 450}
    truth = {"images": [image], "annotations": rows, "categories": [{"id": 1, "name": "seed"}]}
    found = [row | {"score": 1 - row["id"] / 1000} for row in rows[:270]]
    paths = write_json(tmp_path / "truth.json", truth), write_json(tmp_path / "found.json", found)
    metrics = json.loads(frcnn("evaluate", "--annotations", paths[0], "--detections", paths[1], "--json").out)
    # AP is the share of the 101 recalls that are reached.
    assert (metrics["AP"], metrics["AR100"]) == pytest.approx((34 / 101, 1 / 3))
    assert metrics["uncapped"]["AP"] == pytest.approx(91 / 101)
    assert metrics["best_f1"]["recall"] == 0.9 and metrics["errors"]["Miss"] == pytest.approx(10 / 101)

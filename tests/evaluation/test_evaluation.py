"""Scores, against pycocotools, published numbers and cases worked by hand."""

import json
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dataset_files import (
    coco,
    load_all,
    load_scored,
    voc_object,
    voc_xml,
    write_coco,
    write_image,
    write_json,
)
from frcnn.data.records import Category, Example, Split
from frcnn.detections import Detections
from frcnn.errors import InputError
from frcnn.evaluation.report import evaluate, format_metrics, score
from frcnn.evaluation.results import score_files
from frcnn.settings.data import DataSettings

KEYS = [
    "AP",
    "AP50",
    "AP75",
    "APsmall",
    "APmedium",
    "APlarge",
    "AR1",
    "AR10",
    "AR100",
    "ARsmall",
    "ARmedium",
    "ARlarge",
]


def plain_pycocotools(truth_path, results_path):
    truth = COCO(str(truth_path))
    evaluation = COCOeval(truth, truth.loadRes(str(results_path)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return pytest.approx([None if value < 0 else value for value in evaluation.stats], abs=1e-12)


def twelve(metrics):
    return [metrics[key] for key in KEYS]


def perfect(data):
    return [
        {key: row[key] for key in ("image_id", "category_id", "bbox")} | {"score": 1}
        for row in data["annotations"]
    ]


def found(boxes, scores=None, labels=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores = np.linspace(0.9, 0.5, len(boxes)) if scores is None else scores
    labels = np.zeros(len(boxes)) if labels is None else labels
    return Detections(boxes, np.array(scores, np.float32), np.array(labels, np.int64), [])


def in_memory(boxes, crowd=None, name="thing"):
    crowd = np.array(crowd or [False] * len(boxes))
    picture = np.zeros((300, 300, 3), np.uint8)
    example = Example(
        1, "one", picture, (300, 300), np.array(boxes, np.float32), np.zeros(len(boxes), np.int32), crowd
    )
    return Split("val", (Category(1, name),), [example])


@pytest.fixture
def score_json(tmp_path):
    def score_json(truth, results, out=None):
        return score_files(
            write_json(tmp_path / "t.json", truth), write_json(tmp_path / "r.json", results), out
        )

    return score_json


@pytest.mark.parametrize("seed", range(4))
def test_both_scorers_score_a_clean_file_as_plain_pycocotools_does(score_json, tmp_path, seed):
    """With tied scores, unsorted ids, crowds, boxes past the border, and over 100 detections in an image."""
    random = np.random.default_rng(seed)
    ids = [str(id_) if seed % 2 else id_ for id_ in random.permutation(200)[:8].tolist()]

    def record():
        bbox = [*random.uniform(-10, 200, 2), *np.exp(random.uniform(2, 5.3, 2))]
        return {
            "image_id": ids[random.integers(7)],
            "category_id": int(random.choice([0, 2, 9])),
            "bbox": bbox,
        }

    truth = [record() | {"id": n + 1, "iscrowd": int(n % 9 == 0)} for n in range(60)]
    truth = [row | {"area": row["bbox"][2] * row["bbox"][3] * random.uniform(0.3, 1)} for row in truth]
    near = [row | {"bbox": (row["bbox"] * random.uniform(0.9, 1.1, 4)).tolist()} for row in truth * 2]
    wrong = [record() | {"category_id": 5} for _ in range(5)] + [
        record() | {"image_id": ids[7]} for _ in range(5)
    ]
    wrong += [
        record() | {"image_id": truth[1]["image_id"], "category_id": truth[1]["category_id"]}
        for _ in range(120)
    ]
    data = {
        "images": [{"id": id_, "file_name": f"{id_}.jpg", "width": 300, "height": 300} for id_ in ids],
        "categories": [{"id": id_, "name": f"c{id_}"} for id_ in (9, 0, 5, 2)],
        "annotations": truth,
    }
    results = [row | {"score": round(random.random(), 1)} for row in perfect({"annotations": near + wrong})]
    metrics = score_json(data, results)
    assert twelve(metrics) == plain_pycocotools(tmp_path / "t.json", tmp_path / "r.json")
    reference = score_files(tmp_path / "t.json", tmp_path / "r.json", None, "pycocotools")
    assert twelve(metrics) == pytest.approx(twelve(reference), abs=1e-12)
    for name, row in reference["per_class"].items():
        assert metrics["per_class"][name] == pytest.approx(row, abs=1e-12)
    assert 0.05 < metrics["AP"] < 0.9
    assert metrics["notes"] == []


@pytest.mark.parametrize("scorer", ["hotcoco", "pycocotools"])
def test_the_published_numbers(real_data, scorer):
    folder = real_data / "coco_eval"
    metrics = score_files(
        folder / "instances_val2014_100.json",
        folder / "instances_val2014_fakebbox100_results.json",
        None,
        scorer,
    )
    expected = json.loads((folder / "expected_bbox.json").read_text())
    assert {key: metrics[key] for key in KEYS} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["roboflow", "cvat", "via", "mediapipe"])
def test_perfect_detections_on_real_exports(real_data, score_json, name):
    data = json.loads((real_data / f"exports/{name}.json").read_text())
    data["annotations"] = [row for row in data["annotations"] if min(row["bbox"][2:]) > 0]
    metrics = score_json(data, perfect(data))
    assert metrics["AP"] == metrics["AR100"] == 1


def test_real_detections_get_their_published_score(real_data):
    files = real_data / "coco_results/truth.json", real_data / "coco_results/results.json"
    metrics = score_files(*files)
    assert metrics["AP"] == pytest.approx(0.3957, abs=5e-5) and twelve(metrics) == plain_pycocotools(*files)


@pytest.mark.parametrize("change", [{"id": 0}, {"id": 4}, {"id": "x"}, {"area": None}, {"iscrowd": None}])
def test_faults_that_mislead_pycocotools_are_repaired_reported_and_saved(score_json, tmp_path, change):
    data = coco()
    data["annotations"] = [row | change for row in data["annotations"]]
    metrics = score_json(data, perfect(data), tmp_path / "out")
    assert metrics["AP"] == 1
    assert len(metrics["notes"]) == 1
    assert twelve(metrics) == plain_pycocotools(tmp_path / "out/truth.json", tmp_path / "r.json")


@pytest.mark.parametrize(
    "added",
    [{}, {"category_id": 11}, {"bbox": [5, 5, 0, 0], "area": 0}, {"bbox": [24, 36, -20, -30]}],
    ids=["written twice", "another case", "no area", "dragged backwards"],
)
def test_two_files_get_pycocotools_score_with_no_repair(score_json, tmp_path, added):
    data = coco()
    data["annotations"].append(data["annotations"][0] | {"id": 99} | added)
    data["categories"].append({"id": 11, "name": "CAT"})
    metrics = score_json(data, perfect(coco()))
    assert (
        twelve(metrics) == plain_pycocotools(tmp_path / "t.json", tmp_path / "r.json") and metrics["AP"] < 1
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.json", "t.json"]


def test_only_the_classes_that_are_asked_for_are_scored(tmp_path):
    truth = write_json(tmp_path / "t.json", coco())
    dogs = write_json(tmp_path / "r.json", [row for row in perfect(coco()) if row["category_id"] == 7])
    assert [score_files(truth, dogs, classes=only)["AP"] for only in (None, ["dog"], ["cat"])] == [0.5, 1, 0]
    with pytest.raises(InputError, match="has no class 'eel'"):
        score_files(truth, dogs, classes=["eel"])


def test_the_scores_without_near_copies_stand_beside_the_whole_splits(tmp_path):
    """Only the dog of the second image is missed."""
    write_coco(tmp_path / "data/val.json", tmp_path / "data", coco())
    split = load_scored(DataSettings(str(tmp_path / "data")), None, [Category(1, "cat"), Category(2, "dog")])
    first, *others = split.examples
    split = replace(split, examples=[replace(first, is_near_copy=True), *others])
    metrics = evaluate(split, [found(first.boxes, labels=first.labels), found([]), found([])], None, tmp_path)
    rest = metrics["without_near_copies"]
    assert metrics["AP"] == pytest.approx((1 + 51 / 101) / 2)
    assert (rest["images"], rest["AP"], rest["left_out"]) == (2, 0, ["a0.jpg"])
    assert "On the 2 images without a near copy in training: AP 0.000" in format_metrics(metrics)


def test_no_detections_score_0_and_the_undefined_is_null(score_json):
    assert twelve(score_json(coco(), [])) == [0, 0, 0, 0, None, None, 0, 0, 0, 0, None, None]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": [float("nan")] * 4}, r"\[2\].bbox\[0\] is nan"),
        ({"score": float("inf")}, r"\[2\].score is inf"),
        ({"image_id": 99}, r"\[2\] has image_id 99, which is not in"),
        ({"category_id": 1}, r"\[2\] has category_id 1, which is not in"),
        ({"bbox": [9, 9, -3, 4]}, r"\[2\].bbox .* negative"),
    ],
)
def test_a_bad_detection_is_refused_by_number(score_json, change, cause):
    results = perfect(coco())
    results[2] |= change
    with pytest.raises(InputError, match=f"r.json: {cause}"):
        score_json(coco(), results)


def test_swapped_files_are_refused(score_json):
    with pytest.raises(InputError, match="expected COCO results"):
        score_json(coco(), coco())


def test_the_users_truth_is_never_overwritten(tmp_path):
    truth = write_json(tmp_path / "truth.json", coco() | {"mine": 1})
    with pytest.raises(InputError, match="would be lost"):
        score_files(truth, write_json(tmp_path / "r.json", []), tmp_path)
    assert json.loads(truth.read_text())["mine"] == 1


def test_saved_detections_give_the_same_numbers_on_the_users_own_file(tmp_path):
    data = coco()
    data["annotations"][2]["bbox"] = [-4, 2, 15, 10]  # which must not be clipped
    truth, out = write_coco(tmp_path / "data/val.json", tmp_path / "data", data), tmp_path / "out"
    split = load_scored(DataSettings(str(truth.parent)), None, [Category(1, "dog"), Category(2, "cat")])
    detections = [found(example.boxes + 0.37, labels=example.labels) for example in split.examples]
    metrics = evaluate(split, detections, None, out)

    saved = json.loads((out / "detections.json").read_text())
    assert [(row["image_id"], row["category_id"]) for row in saved] == [(10, 3), (10, 7), (20, 7)]
    assert saved[0]["bbox"] == [4.37, 6.37, 20, 30]
    assert twelve(metrics) == plain_pycocotools(truth, out / "detections.json")
    assert twelve(metrics) == plain_pycocotools(out / "truth.json", out / "detections.json")
    assert metrics == json.loads((out / "metrics.json").read_text()) == score(split, detections, None)
    assert metrics["per_class"]["cat"] == {"boxes": 1, "AP": 0.9, "AP50": 1}  # IoU 0.94
    assert np.asarray(PIL.Image.open(out / "precision_recall.png")).std() > 10


def test_a_class_that_the_run_lacks_counts_as_missed(tmp_path):
    write_coco(tmp_path / "val.json", tmp_path, coco())
    split = load_scored(DataSettings(str(tmp_path)), None, [Category(1, "dog")])
    assert score(split, [found(e.boxes[e.labels == 0]) for e in split.examples], None)["AP"] == 0.5


@pytest.mark.parametrize("layout", ["coco", "voc"])
def test_a_split_without_annotations_is_written_and_not_scored(tmp_path, layout):
    root, out = tmp_path / "data", tmp_path / "out"
    if layout == "coco":
        data = {key: value for key, value in coco().items() if key != "annotations"}
        write_coco(root / "annotations/image_info_test-dev2017.json", root / "test2017", data)
    else:
        for name in ("a0", "a1", "a2"):
            write_image(root / f"JPEGImages/{name}.jpg")
        write_json(root / "Annotations/other.xml", "never read")
        write_json(root / "ImageSets/Main/test-dev.txt", "").write_text("a0\na1\na2\n")
    write_json(out / "truth.json", "of an earlier evaluation")
    split = load_scored(DataSettings(str(root)), "test-dev", [Category(1, "dog")])
    metrics = evaluate(split, [found([1, 2, 4, 6]), found([]), found([])], [np.zeros((0, 4))] * 3, out)

    (saved,) = json.loads((out / "detections.json").read_text())
    assert (saved["image_id"], saved["category_id"]) == ((10, 7) if layout == "coco" else ("a0", 1))
    assert twelve(metrics) == [None] * 12
    assert "no annotations, so its 1 detections are not scored" in format_metrics(metrics)
    assert sorted(path.name for path in out.iterdir()) == [
        "detections.json",
        "detections.png",
        "metrics.json",
    ]


def test_a_diverged_model_gets_no_score():
    with pytest.raises(InputError, match="on one are not finite"):
        score(in_memory([[0, 0, 9, 9]]), [found([np.nan] * 4)], None)


def test_a_crowded_image_explains_why_perfect_is_not_1():
    boxes = [[x, y, x + 2, y + 2] for x in range(0, 60, 3) for y in range(0, 30, 3)]
    metrics = score(in_memory(boxes), [found(boxes)], None)
    assert metrics["AR100"] == 0.5
    assert "200 objects of one class" in format_metrics(metrics)


def test_proposal_recall_by_hand():
    split = in_memory(
        [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10], [0, 50, 90, 90]],
        [False] * 4 + [True],
    )
    proposals = np.tile(np.float32([200, 200, 210, 210]), (1001, 1))
    proposals[[99, 100, 999, 1000]] = [[0, 0, 10, 10], [20, 0, 30, 7.2], [40, 0, 50, 5], [60, 0, 70, 10]]
    metrics = score(split, [found([])], [proposals])
    assert metrics["proposal_recall"] == {"100": 0.25, "300": 0.5, "1000": 0.75}
    assert metrics["proposal_AR"] == {"100": 10 / 40, "300": 15 / 40, "1000": 16 / 40}
    assert "0.250 in 100, 0.500 in 300, 0.750 in 1000" in format_metrics(metrics)


def test_a_class_name_is_not_read_as_mathematics(tmp_path):
    split = in_memory([[0, 0, 9, 9]], name=r"$\bad{ 5$ é")
    metrics = evaluate(split, [found([0, 0, 9, 9])], None, tmp_path)
    assert format_metrics(metrics).splitlines()[-1].split() == [r"$\bad{", "5$", "é", "1", "1.000", "1.000"]
    assert (tmp_path / "precision_recall.png").stat().st_size > 0


def voc_split(root, boxes, difficult=()):
    write_image(root / "a.jpg")
    objects = [
        voc_object("cat", x1 + 1, y1 + 1, x2, y2, f"<difficult>{int(n in difficult)}</difficult>")
        for n, (x1, y1, x2, y2) in enumerate(boxes)
    ]
    (root / "a.xml").write_text(voc_xml("a.jpg", objects))
    return load_all(root)


def test_voc_ap_by_hand(tmp_path):
    a, b, c, unfound, hard = ([x, 0, x + 10, 10] for x in (0, 12, 24, 36, 48))
    split = voc_split(tmp_path, [a, b, c, unfound, hard], difficult=[4])
    half_of_c = [24, 0, 34, 5]  # IoU is exactly 0.5, which counts
    # Right, ignored twice, a duplicate, a false alarm, right, right:
    # precision 1, 2/4, 3/5 at recall 1/4, 2/4, 3/4.
    metrics = score(split, [found([a, hard, hard, a, [0, 30, 9, 40], b, half_of_c])], None)
    assert metrics["VOC_area"] == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert metrics["VOC_11point"] == pytest.approx((3 * 1 + 5 * 0.6 + 3 * 0) / 11)
    assert metrics["per_class"]["cat"]["VOC_area"] == metrics["VOC_area"]
    assert "Pascal VOC mAP: 0.545 (11-point), 0.550 (area)" in format_metrics(metrics)
    assert score(split, [found([])], None)["VOC_area"] == 0
    assert "VOC_area" not in score(replace(split, marks_difficult=False), [found([])], None)


def test_in_voc_a_duplicate_cannot_fall_back_on_a_second_object(tmp_path):
    split = voc_split(tmp_path, [[0, 0, 20, 20], [2, 0, 22, 20]])
    metrics = score(split, [found([[0, 0, 20, 20]] * 2)], None)
    assert (metrics["VOC_area"], metrics["AP50"]) == (0.5, 1)


def test_a_recall_of_three_tenths_reaches_the_fourth_point(tmp_path):
    boxes = [[x, 0, x + 5, 5] for x in range(0, 60, 6)]
    assert score(voc_split(tmp_path, boxes), [found(boxes[:3])], None)["VOC_11point"] == pytest.approx(4 / 11)


@pytest.mark.parametrize("has_sizes", [True, False])
def test_results_in_another_form_get_no_score(score_json, has_sizes):
    data = coco(boxes=[[("cat", 8, 6, 24, 16), ("dog", 20, 10, 30, 20)]])  # which fit their image either way
    for image in data["images"] if not has_sizes else []:
        del image["width"], image["height"]
    corners = [row | {"bbox": [x, y, x + w, y + h]} for row in perfect(data) for x, y, w, h in [row["bbox"]]]
    with pytest.raises(InputError, match=r"look like corners .* 2 of the best 2 lie on an object"):
        score_json(data, corners)
    with pytest.raises(InputError, match="look like fractions"):
        score_json(data, [row | {"bbox": [0.1, 0.1, 0.5, 0.5]} for row in perfect(data)])


def test_large_detections_that_overhang_their_image_are_not_taken_for_corners(score_json):
    data = coco(boxes=[[("cat", 20, 2, 64, 48)], [("cat", 22, 4, 64, 48)]])
    overhanging = [row | {"bbox": [*row["bbox"][:2], 48, 46]} for row in perfect(data)]
    assert score_json(data, overhanging)["AP75"] == 1

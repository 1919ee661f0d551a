"""A detection is scored on the image and the class that it names."""

import pytest

from dataset_files import coco, write_json
from frcnn import InputError, Run, evaluate
from small_runs import frcnn

# What `coco()` holds, with the ids that another program made up.
FOUND = [
    {
        "image_id": 20,
        "file_name": "in/a0.jpg",
        "category_id": 7,
        "category_name": "cat",
        "bbox": [4, 6, 20, 30],
    },
    {
        "image_id": 20,
        "file_name": "in/a0.jpg",
        "category_id": 1,
        "category_name": "dog",
        "bbox": [30, 10, 30, 10],
    },
    {
        "image_id": 1,
        "file_name": "in\\a1.jpg",
        "category_id": 1,
        "category_name": "dog",
        "bbox": [1, 2, 10, 10],
    },
]


def score(tmp_path, found, truth):
    rows = [row | {"score": 0.9} for row in found]
    return evaluate(
        annotations=write_json(tmp_path / "t.json", truth), detections=write_json(tmp_path / "d.json", rows)
    )["AP"]


def test_names_decide(tmp_path):
    assert score(tmp_path, FOUND, coco()) == pytest.approx(1)


def test_folders_tell_apart_files_of_one_name(tmp_path):
    truth = coco()
    truth["images"][0]["file_name"], truth["images"][2]["file_name"] = "in/a0.jpg", "out/a0.jpg"
    assert score(tmp_path, FOUND, truth) == pytest.approx(1)
    with pytest.raises(InputError, match="could be any of 2"):
        score(tmp_path, [FOUND[0] | {"file_name": "a0.jpg"}], truth)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"file_name": "b.jpg"}, "file_name 'b.jpg', which is not in"),
        ({"file_name": "other/a0.jpg"}, "would be one image"),
        ({"category_name": "bird"}, "category_name 'bird', which is not in"),
    ],
)
def test_a_name_that_fits_nothing_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        score(tmp_path, [*FOUND, FOUND[0] | change], coco())


def test_what_detect_writes_scores_as_the_run_did(trained_run, scenes, tmp_path):
    assert frcnn("detect", trained_run, scenes / "val", "--out", tmp_path).status == 0
    metrics = evaluate(
        annotations=scenes / "val/_annotations.coco.json", detections=tmp_path / "detections.json"
    )
    assert metrics["AP50"] == pytest.approx(Run(trained_run).metrics()["AP50"], abs=1e-3)

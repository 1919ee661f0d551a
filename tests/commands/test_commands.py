"""Train, evaluate and detect, as a user runs them."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import frcnn as package
from frcnn.inference.load import load
from frcnn.runs.log import read_log
from overrides import opened
from small_runs import CATEGORY_IDS, frcnn, train_arguments

TWELVE = "AP AP50 AP75 APsmall APmedium APlarge AR1 AR10 AR100 ARsmall ARmedium ARlarge".split()  # noqa: SIM905


def read(path):
    return json.loads(path.read_text())


def plain_pycocotools(annotations, detections):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        scoring = COCOeval(truth, truth.loadRes(str(detections)), "bbox")
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return {key: None if value == -1 else value for key, value in zip(TWELVE, scoring.stats, strict=True)}


@pytest.fixture(scope="module")
def predictor(trained_run):
    return package.load(trained_run)


def test_training_learns_its_images(trained_run):
    metrics = read(trained_run / "metrics.json")
    assert metrics["AP50"] > 0.7 and metrics["proposal_recall"]["100"] > 0.9
    assert all(cv2.imread(str(trained_run / name)).std() > 10 for name in ("losses.png", "detections.png"))


def test_the_saved_detections_give_the_same_numbers_in_pycocotools(trained_run, scenes):
    expected = plain_pycocotools(scenes / "val/_annotations.coco.json", trained_run / "detections.json")
    assert {key: read(trained_run / "metrics.json")[key] for key in TWELVE} == pytest.approx(
        expected, abs=1e-9
    )


def test_the_log_and_tensorboard_hold_every_step(trained_run):
    log = read_log(trained_run)
    assert [line["step"] for line in log] == list(range(1, 301))
    validations = read_log(trained_run, "validation.jsonl")
    assert [line["step"] for line in validations] == [150, 300]
    assert validations[-1]["val_AP"] == read(trained_run / "metrics.json")["AP"]
    scalars = EventAccumulator(str(trained_run / "tensorboard")).Reload().Scalars("head_box")
    assert [event.value for event in scalars] == pytest.approx([line["head_box"] for line in log])


def test_a_run_records_what_made_it(trained_run):
    record = read(trained_run / "run.json")
    assert record["format"] == 3 and [row["id"] for row in record["classes"]] == list(CATEGORY_IDS)
    (start,) = record["starts"]
    assert start["nms_backend"] == "cpu" and start["packages"]["numpy"] == np.__version__


def test_evaluating_again_gives_the_same_metrics_as_json_alone(trained_run, tmp_path):
    ended = frcnn("evaluate", trained_run, "--json", "--out", tmp_path)
    assert json.loads(ended.out) == read(trained_run / "metrics.json")
    files = frcnn(
        "evaluate",
        "--annotations",
        tmp_path / "truth.json",
        "--detections",
        tmp_path / "detections.json",
        "--json",
    )
    assert json.loads(files.out)["AP"] == pytest.approx(json.loads(ended.out)["AP"])


def test_a_split_without_annotations_gets_detections_and_no_score(trained_run, scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "data")
    shutil.copytree(scenes / "val", tmp_path / "data/test")
    content = read(scenes / "val/_annotations.coco.json")
    del content["annotations"]
    (tmp_path / "data/test/_annotations.coco.json").write_text(json.dumps(content))
    ended = frcnn("evaluate", trained_run, "--data", tmp_path / "data", "--split", "test", "--out", tmp_path)
    assert ended.status == 0 and "not scored" in ended.out
    assert read(tmp_path / "detections.json") == read(trained_run / "detections.json")


def test_detect_saves_what_evaluation_found_and_survives_a_bad_file(trained_run, scenes, tmp_path):
    (tmp_path / "bad.jpg").write_text("not an image")
    images = [scenes / "val/2.png", tmp_path / "bad.jpg", scenes / "train/2.png"]
    ended = frcnn("detect", trained_run, *images, "--out", tmp_path / "out")
    assert ended.status == 2 and "bad.jpg" in ended.err
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == [
        "1_2.jpg",
        "3_2.jpg",
        "detections.json",
    ]
    expected = [row for row in read(trained_run / "detections.json") if row["image_id"] == 20]
    found = [row for row in read(tmp_path / "out/detections.json") if row["image_id"] == 3]
    assert [row["category_id"] for row in found] == [row["category_id"] for row in expected] != []
    np.testing.assert_allclose([row["bbox"] for row in found], [row["bbox"] for row in expected], atol=0.01)


def test_only_a_commands_own_earlier_output_is_replaced(trained_run, scenes, tmp_path):
    photos = shutil.copytree(scenes / "val", tmp_path / "photos", ignore=shutil.ignore_patterns("[3-9]*"))
    detect = ["detect", trained_run, photos, "--out", photos / "found"]
    assert "in 2 image(s)" in frcnn(*detect).out and "in 2 image(s)" in frcnn(*detect).out
    shutil.copy(scenes / "val/3.png", photos)
    assert "in 3 image(s)" in frcnn(*detect).out and (photos / "found/earlier-1/2.jpg").exists()
    assert "would be lost" in frcnn("evaluate", trained_run, *detect[3:]).err


def test_scores_on_other_data_or_other_classes_replace_none(trained_run, scenes, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    whole = json.loads(frcnn("evaluate", run, "--json").out)
    stars = json.loads(frcnn("evaluate", run, "--json", "--set", "data.classes=[star]").out)
    assert stars["AP"] == pytest.approx(whole["per_class"]["star"]["AP"]) != whole["AP"]
    assert [read(run / f"evaluations/val/{name}metrics.json") for name in ("earlier-1/", "")] == [
        whole,
        stars,
    ]


def test_boxes_are_in_the_pixels_of_the_given_image(predictor, scenes):
    image = cv2.imread(str(scenes / "val/3.png"))[..., ::-1]
    small, large = predictor.detect(image), predictor.detect(image.repeat(3, 0).repeat(3, 1))
    np.testing.assert_allclose(large.boxes, 3 * small.boxes, atol=0.01)
    assert small.names == [predictor.class_names[label] for label in small.labels]
    assert (np.diff(small.scores) <= 0).all() and small.scores[0] > 0.5


@pytest.fixture(scope="module")
def eager_to_find(trained_run):
    return load(opened(trained_run, ["test.min_score=0"]))


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (60, 1000), (2000, 3)])
def test_any_size_of_image_works(eager_to_find, size):
    boxes = eager_to_find.detect(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)).boxes
    assert len(boxes) and (boxes >= 0).all() and (boxes <= size[::-1] * 2).all()
    assert (boxes[:, 2:] > boxes[:, :2]).all() and (boxes[:, 2:].max(axis=0) > np.divide(size[::-1], 2)).any()


@pytest.mark.parametrize(
    "image", [np.zeros((8, 8), np.uint8), np.zeros((8, 8, 3)), np.zeros((0, 8, 3), np.uint8)]
)
def test_an_array_that_is_not_an_rgb_image_is_refused(predictor, image):
    with pytest.raises(package.InputError, match="uint8 RGB array"):
        predictor.detect(image)


def test_opening_a_run_never_imports_its_gradient_rule(trained_run, scenes, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "config.yaml").write_text(
        (run / "config.yaml").read_text().replace("rule: stop", "rule: absent:rule")
    )
    assert (
        frcnn("detect", run, scenes / "val/1.png", "--out", tmp_path / "out", "--checkpoint", "best").status
        == 0
    )
    assert "cannot import absent:rule" in frcnn("gradients", run, "--trust-code").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nothing", "nothing is neither a file nor one of the recipes"),
        ("train --data nowhere", "nowhere"),
        ("train --data SCENES --val-split tset", "no split 'tset'"),
        ("train --data SCENES --set data.classes=[stra]", "stra"),
        ("train --out SCENES/val/1.png", "1.png"),
        ("train --init-from nowhere", "nowhere does not exist"),
        ("evaluate", "Give either a RUN"),
        ("evaluate SCENES", "is not a run folder"),
        ("evaluate RUN --set model.channels=8", "does not fit the model settings"),
        ("detect RUN nothing.jpg --out out", "nothing.jpg"),
        ("detect RUN SCENES/val --out SCENES/val", "holds the input images"),
        ("detect RUN SCENES/val --out RUN", "detections.json would be lost"),
        ("detect RUN SCENES/val --out out --set proposals.backend=cuda:99", "cuda"),
        ("evaluate RUN --out RUN", "is a run folder"),
        ("train RUN/config.yaml", "give --out"),
        ("train RUN/config.yaml --data nowhere --out new", "nowhere"),
        ("gradients --plot table.foo", "must end in"),
        (
            "gradients --set gradient.rule=own_code:misshapen_rule",
            "must return d_logits with a row per anchor",
        ),
        ("train --out /dev/null/run", "/dev/null"),
        ("gradients RUN --replay", "nothing to replay"),
    ],
)
def test_a_mistake_ends_with_status_2_and_a_message(
    arguments, message, trained_run, scenes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    ended = frcnn(
        *(part.replace("SCENES", str(scenes)).replace("RUN", str(trained_run)) for part in arguments.split())
    )
    assert ended.status == 2 and message in ended.err
    assert not list(tmp_path.rglob("run.json"))


@pytest.mark.slow
def test_the_tool_script_trains_without_tensorflows_chatter(scenes, tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    script = Path(__file__).parents[2] / "tools/train.py"
    arguments = train_arguments(scenes, "run", {"data.classes": "[star]", "train.optimizer": "sgd"})[1:]
    ended = subprocess.run([sys.executable, script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0 and "NMS back end cpu" in ended.stdout
    assert all("/6 |" in line for line in ended.stderr.splitlines() if line.strip()), ended.stderr
    assert list(read(tmp_path / "run/metrics.json")["per_class"]) == ["star"]


@pytest.mark.slow
def test_all_80_classes_train_and_score_as_in_pycocotools(real_data, tmp_path):
    coco = real_data / "coco"
    ended = frcnn(
        "train",
        "recorded/r18_fpn_cpu",
        "--data",
        coco,
        "--out",
        tmp_path,
        "--steps",
        60,
        "--set",
        "test={min_score: 0.002, short_side: 224, post_nms_top_n: 50}",
    )
    assert ended.status == 0, ended.err
    metrics = read(tmp_path / "metrics.json")
    assert metrics["AR100"] > 0
    expected = plain_pycocotools(coco / "annotations/instances_val2017.json", tmp_path / "detections.json")
    assert {key: metrics[key] for key in TWELVE} == pytest.approx(expected, abs=1e-9)

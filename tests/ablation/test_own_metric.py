"""A metric of one's own, in `evaluate` and in a study; and the table for a paper."""

import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest

import frcnn
from frcnn import InputError, ablate
from frcnn.ablation import report
from frcnn.ablation.study import load_study
from frcnn.runs.folder import Cost
from study_folders import made_up_evaluation, make_up

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
# COCO's AP50 of one class, written from its definition.
METRICS = """
import numpy as np

def dog_ap50(images):
    def of_dogs(field):
        return np.concatenate([field(image)[image.found.labels == 1] for image in images])

    order = np.argsort(-of_dogs(lambda image: image.found.scores), kind="stable")
    right = np.cumsum(of_dogs(lambda image: image.right)[order])
    wrong = np.cumsum(of_dogs(lambda image: image.wrong)[order])
    dogs = sum(image.truth.names.count("dog") for image in images)
    precision = right / np.maximum(right + wrong, 1)
    best = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return best[np.searchsorted(right / dogs, np.linspace(0, 1, 101))].mean()

def shortfall(images):
    return 1 - dog_ap50(images)

shortfall.lower_is_better = True

def text(images):
    return "high"

def editing(images):
    images[0].found.scores[:] = 0
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (EXAMPLES, tmp_path):
        monkeypatch.syspath_prepend(path)
    monkeypatch.setattr(report, "_draw", lambda *_: None)
    Path("scores.py").write_text(METRICS)


def test_the_examples_by_hand():
    boxes = [
        ([0, 0, 10, 10], 1, 0),
        ([20, 0, 10, 10], 2, 0),
        ([40, 0, 10, 10], 2, 0),
        ([0, 50, 40, 40], 1, 1),
    ]
    truth = {
        "images": [{"id": 5, "file_name": "a.jpg"}, {"id": 6, "file_name": "empty.jpg"}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "star"}],
        "annotations": [
            {"id": n, "image_id": 5, "bbox": bbox, "category_id": label, "iscrowd": crowd}
            for n, (bbox, label, crowd) in enumerate(boxes, 1)
        ],
    }
    # A duplicate, a right one, a star that is called a cat, and one on the crowd.
    found = [([0, 0, 10, 9], 0.92), ([0, 0, 10, 10], 0.96), ([20, 0, 10, 10], 0.35), ([5, 55, 9, 9], 0.7)]
    Path("truth.json").write_text(json.dumps(truth))
    Path("found.json").write_text(
        json.dumps([{"image_id": 5, "category_id": 1, "bbox": bbox, "score": score} for bbox, score in found])
    )
    named = ["own_metrics:calibration", importlib.import_module("own_metrics").unseen_recall]
    metrics = frcnn.evaluate(annotations="truth.json", detections="found.json", metrics=named)
    assert metrics["own_metrics:calibration"] == pytest.approx((abs(0.96 + 0.92 - 1) + 0.35) / 3)
    assert metrics["own_metrics:unseen_recall"] == 0.5


def test_a_run_is_scored_with_it_and_a_mistake_is_named(trained_run):
    metrics = frcnn.evaluate(trained_run, out="out", metrics=["own_metrics:calibration"])
    assert 0 < metrics["own_metrics:calibration"] < 0.5
    assert json.loads(Path("out/metrics.json").read_text()) == metrics
    for name, said in (("text", "must return a number, not 'high'"), ("editing", "read-only")):
        with pytest.raises(InputError, match=said):
            frcnn.evaluate(
                annotations="out/truth.json", detections="out/detections.json", metrics=[f"scores:{name}"]
            )


ARMS = {"plain": {}, "sharp": {"train.flip": False}}


def reported(metric, **more):
    study = {"recipe": "demo", "seeds": list(range(5)), "arms": ARMS}
    if not Path("out").exists():
        for trial in load_study(study, {}).trials:
            run, is_sharp = trial.folder(Path("out")), trial.arm == "sharp"
            make_up(run, trial.config, 0.5)
            made_up_evaluation(run.path, 24, blur=3 if is_sharp else 12, seed=trial.seed)
            run.save_cost(Cost(1_250_000 + 500_000 * is_sharp, 0.010 + trial.seed / 1000))
    return ablate(study | {"metric": metric, "secondary": []} | more, out="out", report_only=True)


def test_in_a_study_it_gets_the_interval_of_the_same_built_in_metric_and_an_edit_counts():
    built_in, own, lower = (
        reported(name)["effects"][0] for name in ("per_class.dog.AP50", "scores:dog_ap50", "scores:shortfall")
    )
    assert own["image_error"] > 0 and own["verdict"] == lower["verdict"] == "better"
    assert own | {"metric": ""} == pytest.approx(built_in | {"metric": ""})
    assert (lower["low"], lower["high"]) == pytest.approx((-own["high"], -own["low"]))
    Path("scores.py").write_text(METRICS.replace("1 - dog", "3 - 3 * dog"))
    assert reported("scores:shortfall")["effects"][0]["difference"] == pytest.approx(3 * lower["difference"])


def test_an_arm_with_a_diverged_run_is_not_called_better():
    reported("AP")
    for trial in load_study({"recipe": "demo", "seeds": [5], "arms": ARMS}, {}).trials:
        make_up(trial.folder(Path("out")), trial.config)
    Path("out/runs/plain/seed5/divergence.npz").unlink()
    made_up_evaluation(Path("out/runs/plain/seed5"), 24, blur=12)
    (effect,) = reported("scores:dog_ap50", seeds=list(range(6)))["effects"]
    assert effect["joint_low"] > 0 and effect["verdict"] == "diverged"
    assert "6 (1 diverged)" in Path("out/reports/out/table.tex").read_text()


def test_the_table_has_a_row_for_each_arm_in_points_with_its_labels_and_costs():
    labels = {"sharp": "Ours & co", "AP50": "AP at 50%"}
    tables = reported("AP", secondary=["AP50"], labels=labels, planned=["sharp"])
    lines = [line for line in Path("out/table.tex").read_text().splitlines() if line.endswith("\\\\")]
    titles, plain, sharp = ([cell.strip() for cell in re.split(r"(?<!\\)&", line[:-2])] for line in lines)
    assert titles[2] == "AP" and titles[5:] == [r"AP at 50\%", "Parameters, M", "Image, ms"]
    scores, effect = [100 * row["AP"] for row in tables["runs"][1::2]], tables["effects"][0]
    assert sharp[:3] == [r"Ours \& co", "5", rf"${np.mean(scores):.1f} \pm {np.std(scores, ddof=1):.1f}$"]
    mean, low, high = (100 * effect[key] for key in ("difference", "joint_low", "joint_high"))
    assert sharp[3:5] == [f"${mean:+.1f}$ $[{low:+.1f}, {high:+.1f}]$", "better"]
    assert (plain[0], plain[3], plain[6:], sharp[6:]) == ("plain", "", ["1.25", "12.0"], ["1.75", "12.0"])
    with pytest.raises(InputError, match="labels: shrap is none of"):
        reported("AP", labels={"shrap": "Ours"})


def test_a_run_records_its_cost(trained_run):
    run = frcnn.Run(trained_run)
    parameters, seconds = run.cost()
    assert parameters == sum(each.size for each in run.checkpoints.weights().values()) and seconds > 0

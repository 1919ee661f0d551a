"""Proposals from a file, or from another run."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import frcnn as package
from dataset_files import load_training, write_json
from frcnn import InputError, Run
from frcnn.batches.batch import SourceProposals, make_batch
from frcnn.batches.plan import StepPlan, View
from frcnn.data.manifest import load_manifest
from frcnn.data.records import Trained
from frcnn.inference.source_file import ProposalFile
from frcnn.prepare.datasets import load_for_scoring
from frcnn.settings.data import DataSettings
from small_runs import frcnn, train_arguments


def truth_as_proposals(scenes, splits=("train", "val"), by_name=True):
    """Every true box, and a worse one in a corner."""
    rows = []
    for split in splits:
        truth = json.loads((scenes / split / "_annotations.coco.json").read_text())
        for image in truth["images"]:
            boxes = [(box["bbox"], 0.9) for box in truth["annotations"] if box["image_id"] == image["id"]]
            named = {"image_id": image["id"]} | (
                {"file_name": f"{split}/{image['file_name']}"} if by_name else {}
            )
            rows += [named | {"bbox": bbox, "score": score} for bbox, score in [([0, 0, 8, 6], 0.5), *boxes]]
    return rows


@pytest.fixture(scope="module")
def splits(scenes):
    return load_training(DataSettings(str(scenes), split_by="file"))


def test_they_are_flipped_scaled_and_cropped_with_the_image(scenes, splits, tmp_path):
    example = splits[0].examples[2]  # of 128 x 128
    rows = [([10, 20, 30, 40], 0.5), ([100, 0, 60, 16], 0.75), ([0, 110, 10, 10], 0.9), ([5, 5, 0, 9], 0.95)]
    file = write_json(
        tmp_path / "p.json", [{"image_id": example.id, "bbox": bbox, "score": s} for bbox, s in rows]
    )
    plan = StepPlan([View(0, True, (64, 256), (0, 0), (48, 256))], (64, 256))
    batch = make_batch(
        [example], plan, range(1), 0, 0, given=SourceProposals(ProposalFile(file).of_example, 3)
    )
    np.testing.assert_allclose(
        batch.proposals, [[[0, 0, 56, 8, np.log(3)], [176, 10, 236, 30, 0], [0] * 5]], 1e-6
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda scenes: truth_as_proposals(scenes, ["train"], False), "cannot tell 1.png from 1.png"),
        (
            lambda scenes: [row for row in truth_as_proposals(scenes) if row["image_id"] != 20],
            "no proposals for 2 of 18",
        ),
        (
            lambda scenes: [row | {"bbox": [0.1, 0.1, 0.5, 0.5]} for row in truth_as_proposals(scenes)],
            "fractions",
        ),
        (
            lambda scenes: [row | {"bbox": [9, 9, -5, 9]} for row in truth_as_proposals(scenes)],
            "negative size",
        ),
        (lambda scenes: [row | {"bbox": [900, 9, 5, 5]} for row in truth_as_proposals(scenes)], "only 0 of"),
        (lambda scenes: truth_as_proposals(scenes, ["train"]), "no proposals for 9 of 18"),
    ],
)
def test_a_file_that_does_not_fit_the_images_is_refused(scenes, splits, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        ProposalFile(write_json(tmp_path / "p.json", rows(scenes))).check(splits)


def test_a_run_trains_and_is_scored_on_a_files_proposals_and_holds_it_by_content(scenes, tmp_path):
    file = write_json(tmp_path / "p.json", truth_as_proposals(scenes))
    command = train_arguments(scenes, tmp_path / "run", {"proposals.source": file})
    assert frcnn(*command).status == 0
    run = Run(tmp_path / "run")
    assert (
        run.metrics()["proposal_AR"]["100"] == 1
        and np.mean([line["proposal_iou"] for line in run.log()]) > 0.5
    )
    detector = package.load(run)
    boxes, scores = detector.propose(scenes / "val/9.png")
    assert np.allclose(boxes, [[0, 0, 8, 6]]) and scores.tolist() == [0.5]
    with pytest.raises(InputError, match="no proposals for an image that is not a file"):
        detector.detect(np.zeros((9, 9, 3), np.uint8))
    assert (
        "export cannot hold"
        in frcnn("export", run.path, "--format", "saved_model", "--out", tmp_path / "m").err
    )
    other = shutil.copytree(scenes, tmp_path / "other")
    shutil.copy(other / "val/6.png", other / "val/3.png")
    assert "knows images by their names" in frcnn("evaluate", run.path, "--data", other).err
    write_json(file, truth_as_proposals(scenes)[::-1])
    for again in (command, ["evaluate", run.path]):
        assert "proposals.source changed" in frcnn(*again).err


@pytest.mark.slow
def test_a_chooser_chooses_among_the_files_proposals(scenes, tmp_path):
    file = write_json(tmp_path / "p.json", truth_as_proposals(scenes))
    settings = {"proposals.source": file, "method.name": "own_methods:TakesTheWorst"}
    assert frcnn(*train_arguments(scenes, tmp_path / "run", settings)).status == 0
    assert max(line["proposal_size"] for line in Run(tmp_path / "run").log()) < 7.1
    np.testing.assert_allclose(
        package.load(tmp_path / "run").propose(scenes / "val/3.png").boxes, [[0, 0, 8, 6]]
    )


def test_a_run_on_its_own_proposals_from_outside_scores_as_it_did(trained_run, tmp_path):
    metrics = package.evaluate(trained_run, out=tmp_path, settings={"proposals.source": Run(trained_run)})
    own = Run(trained_run).metrics()
    assert (
        metrics["AP"] == pytest.approx(own["AP"], abs=1e-3) and metrics["proposal_AR"] == own["proposal_AR"]
    )


def test_what_the_proposing_run_was_trained_on_is_not_scored(trained_run, tmp_path):
    other = Run(shutil.copytree(trained_run, tmp_path / "other"))
    val = load_for_scoring(other, None)
    file = other.path / "manifest.npz"
    replace(load_manifest(file), inherited=Trained(val.examples[:4]), file=None).save(file)
    assert (
        len(load_for_scoring(Run(trained_run).changed({"proposals.source": str(other)}), None).examples) == 5
    )


@pytest.mark.slow
def test_the_diagnostics_work_on_given_proposals(trained_run, tmp_path):
    given = ["--set", f"proposals.source={trained_run}", "--json"]
    assert json.loads(frcnn("gradients", trained_run, *given).out)["head_box"]["rpn"] is None
    summary = json.loads(frcnn("proposals", trained_run, "--out", tmp_path, *given).out)["trained"]
    assert summary["recall"] == Run(trained_run).metrics()["proposal_recall"]["100"]

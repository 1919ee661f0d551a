"""The time and memory of a report on a study of COCO's size, whose runs are made up."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from frcnn.ablation.study import load_study
from frcnn.custom_code.code import Code
from frcnn.data.annotations import Annotations, ImageRecord
from frcnn.data.manifest import NO_SPLIT, Manifest
from frcnn.data.records import OBJECT, Category, Split
from frcnn.display.tables import table
from frcnn.evaluation.matching import evaluator, image_ranks
from frcnn.evaluation.records import RESULT, Results, results_json, truth_json
from frcnn.runs.folder import RunFolder
from frcnn.runs.inputs import Inputs
from frcnn.runs.job import Job
from frcnn.runs.run import Run

CLASSES, OBJECTS, DETECTIONS, STEPS = 80, 7, 100, 4500  # in an image; and logged in a run


@click.command("study-report")
@click.option("--images", type=click.IntRange(10), default=5000, show_default=True)
@click.option("--arms", type=click.IntRange(2), default=5, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="A folder for the study, to use again.")
def command(images: int, arms: int, keep: Path | None) -> None:
    """Five seeds of each arm, with 100 detections in each image."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        if not (folder / "study.yaml").exists():
            _make_up(folder, images, arms)
        (folder / "out/.report_memo.json").unlink(missing_ok=True)
        tasks = {"First report": "--report-only", "Repeated": "--report-only", "Plan": "--plan"}
        rows = [[name, *_timed(folder, flag)] for name, flag in tasks.items()]
    click.echo(table(["Task", "Seconds", "Peak GB"], rows, "pipe"))


def _timed(folder: Path, flag: str) -> tuple[str, str]:
    started = time.perf_counter()
    arguments = ["ablate", "study.yaml", "--out", "out", flag]
    with subprocess.Popen(
        [sys.executable, "-m", "frcnn", *arguments], cwd=folder, stdout=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status or "seeds, images" not in (folder / "out/report.md").read_text():
        raise click.ClickException("The command failed, or the report does not cover the images")
    return f"{time.perf_counter() - started:.1f}", f"{usage.ru_maxrss / 1e6:.2f}"


def _make_up(folder: Path, images: int, arm_count: int) -> None:
    """Five sets of files are shared among the runs, which costs the report the same and saves the disk."""
    folder.mkdir(exist_ok=True)
    arms = {f"arm{number}": {"train.sampling_stream": number} for number in range(arm_count)}
    study = {"recipe": "demo", "settings": {"train.steps": STEPS}, "seeds": list(range(5)), "arms": arms}
    truth, made = _truth(images), dict[int, Path]()
    manifest = Manifest(Split("train", truth.classes, ()), NO_SPLIT, "")
    for trial in load_study(study, {}).trials:
        run = trial.folder(folder / "out")
        Run.start(run, Job(trial.config, manifest, Code()), Inputs(), {"step": 0})
        which = (trial.seed + trial.config.train.sampling_stream) % 5
        if which in made:
            for name in ("truth.json", "detections.json", "metrics.json", "log.jsonl"):
                (run.path / name).hardlink_to(made[which] / name)
        else:
            _write_run(run, truth, _detections(truth, which))
            made[which] = run.path
    (folder / "study.yaml").write_text(json.dumps(study))


def _write_run(run: RunFolder, truth: Annotations, results: Results) -> None:
    scored = evaluator(truth.objects, results, image_ranks(truth), CLASSES)
    scored.evaluate()
    scored.accumulate()
    precision = np.asarray((scored.eval or {})["precision"])[:, :, :, 0, 2]
    by_threshold = precision[:, :, precision[0, 0] >= 0].mean(axis=(1, 2))
    metrics = {"AP": by_threshold.mean(), "AP50": by_threshold[0], "AP75": by_threshold[5]}
    figures = dict.fromkeys(
        ("loss", "rpn_objectness", "rpn_box", "head_class", "head_box", "gradient_norm"), 0.5
    )
    lines = [{"step": step + 1, "seconds": 0.2, "gradient_clipped": 0} | figures for step in range(STEPS)]
    (run.path / "log.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    (run.path / "truth.json").write_text(json.dumps(truth_json(truth)))
    (run.path / "detections.json").write_text(json.dumps(results_json(truth, results)))
    (run.path / "metrics.json").write_text(json.dumps(metrics))


def _truth(images: int) -> Annotations:
    random, objects = np.random.default_rng(0), np.zeros(OBJECTS * images, OBJECT)
    shares = 1 / np.arange(1, CLASSES + 1)  # so that, as in COCO, one class has far the most
    objects["image"] = np.repeat(np.arange(images), OBJECTS)
    objects["label"] = random.choice(CLASSES, len(objects), p=shares / shares.sum())
    objects["bbox"] = np.hstack(
        [random.uniform(0, 300, (len(objects), 2)), random.uniform(10, 180, (len(objects), 2))]
    ).round(2)
    objects["area"], objects["crowd"] = (
        objects["bbox"][:, 2:].prod(axis=1),
        random.random(len(objects)) < 0.01,
    )
    records = [ImageRecord(id_, f"{id_}.jpg", (480, 640)) for id_ in range(images)]
    return Annotations(
        Path(), records, tuple(Category(id_, f"class {id_}") for id_ in range(CLASSES)), objects
    )


def _detections(truth: Annotations, seed: int) -> Results:
    """Near the objects, and the nearer the surer. The AP comes out near a real detector's."""
    random, results = np.random.default_rng(seed), np.zeros(DETECTIONS * len(truth.images), RESULT)
    results["image"] = np.repeat(np.arange(len(truth.images)), DETECTIONS)
    near = truth.objects[OBJECTS * results["image"] + random.integers(OBJECTS, size=len(results))]
    is_first = np.arange(len(results)) % DETECTIONS < 2 * OBJECTS
    blur = np.where(is_first, random.uniform(0.01, 0.2, len(results)), 0.5)
    results["label"] = np.where(
        random.random(len(results)) < blur, random.integers(CLASSES, size=len(results)), near["label"]
    )
    moved = near["bbox"] + blur[:, None] * np.tile(near["bbox"][:, 2:], 2) * random.normal(
        size=(len(results), 4)
    )
    results["bbox"] = np.abs(moved).round(3) + 0.5
    results["score"] = np.float32(random.uniform(0.3, 1, len(results)) * (1 - 1.8 * blur))
    return results

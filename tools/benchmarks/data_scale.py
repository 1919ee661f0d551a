"""Loading and scoring at the size of COCO, on generated files, beside pycocotools."""

import contextlib
import io
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np

# The counts of train2017 and val2017.
IMAGES = {"train": 118_000, "val": 5_000}
BOXES = {"train": 860_000, "val": 37_000}
CLASSES = 80
DETECTIONS_PER_IMAGE = 100
MASK_POINTS = 25  # which gives about the bytes per annotation that COCO has
MANIFEST = "results/manifest.npz"
PICTURES = 997  # every image is one of these, made unique by bytes after its end


@click.command("data-scale")
@click.option(
    "--share",
    "shares",
    type=click.FloatRange(0.001, 1),
    multiple=True,
    default=(0.1, 1.0),
    show_default=True,
    help="Of COCO's size.",
)
@click.option("--peer/--no-peer", default=True, help="Time pycocotools too.")
def command(shares: tuple[float, ...], peer: bool) -> None:
    """Time and peak memory of loading a dataset and of scoring detections."""
    click.echo("| Task | Size | Seconds | Peak GB | Result |\n|---|---|--:|--:|---|")
    for share in shares:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            _in_new_process(_generate, root, share)
            megabytes = (root / "annotations/instances_train.json").stat().st_size / 1e6
            loaded = f"{round(IMAGES['train'] * share):,} images, {megabytes:.0f} MB"
            scored = f"{round(IMAGES['val'] * share) * DETECTIONS_PER_IMAGE:,} detections"
            for title, size, task, is_peer in (
                ("Read, decode and save a manifest", loaded, _load, False),
                ("Check the manifest, as to resume", loaded, _resume, False),
                ("pycocotools: parse the JSON alone", loaded, _peer_load, True),
                ("Score a results file", scored, _score, False),
                ("pycocotools: the same", scored, _peer_score, True),
            ):
                if peer or not is_peer:
                    seconds, gigabytes, result = _in_new_process(_measure, task, root)
                    click.echo(f"| {title} | {size} | {seconds:.1f} | {gigabytes:.2f} | {result} |")


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Peak memory never falls, so each measurement needs a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _measure(task: Callable[[Path], str], root: Path) -> tuple[float, float, str]:
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        result = task(root)
    return (
        time.perf_counter() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        result,
    )


def _load(root: Path) -> str:
    from frcnn.data.splits import read_manifest
    from frcnn.settings.data import DataSettings

    manifest = read_manifest(DataSettings(str(root)))
    manifest.save(root / MANIFEST)
    return f"{sum(len(example.boxes) for example in manifest.train.examples):,} boxes"


def _resume(root: Path) -> str:
    from frcnn.data.manifest import load_manifest
    from frcnn.data.splits import found_again
    from frcnn.settings.data import DataSettings

    manifest = found_again(load_manifest(root / MANIFEST), DataSettings(str(root)))
    assert manifest
    return f"{sum(len(example.boxes) for example in manifest.train.examples):,} boxes"


def _peer_load(root: Path) -> str:
    from pycocotools.coco import COCO

    return f"{len(COCO(str(root / 'annotations/instances_train.json')).anns):,} boxes"


def _score(root: Path) -> str:
    from frcnn.evaluation.results import score_files

    return f"AP {score_files(root / 'annotations/instances_val.json', root / 'results/val.json')['AP']:.6f}"


def _peer_score(root: Path) -> str:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(str(root / "annotations/instances_val.json"))
    evaluation = COCOeval(truth, truth.loadRes(str(root / "results/val.json")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return f"AP {evaluation.stats[0]:.6f}"


def _generate(root: Path, share: float) -> None:
    random = np.random.default_rng(0)
    for folder in ("annotations", "results", *IMAGES):
        (root / folder).mkdir()
    for split in IMAGES:
        images, boxes = round(IMAGES[split] * share), round(BOXES[split] * share)
        _write_images(root, split, images, random)
        image_ids, labels = random.integers(images, size=boxes), random.integers(1, CLASSES + 1, boxes)
        bbox = _random_boxes(boxes, random)
        masks = random.uniform(0, 480, (100, 1, 2 * MASK_POINTS)).round(2).tolist()
        rows = zip(image_ids.tolist(), labels.tolist(), bbox.tolist(), strict=True)
        dataset = {
            "info": {},
            "images": [
                {"id": n, "file_name": f"{n:012}.jpg", "height": 480, "width": 640} for n in range(images)
            ],
            "categories": [{"id": n, "name": f"class {n}"} for n in range(1, CLASSES + 1)],
            "annotations": [
                {"id": n, "image_id": image, "category_id": label, "bbox": box, "iscrowd": 0}
                | {"area": 0.6 * box[2] * box[3], "segmentation": masks[n % len(masks)]}
                for n, (image, label, box) in enumerate(rows, 1)
            ],
        }
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(dataset))
        if split == "val":  # a near miss for each true box, and false alarms to make up the number
            extra = images * DETECTIONS_PER_IMAGE - boxes
            found = zip(
                np.append(image_ids, random.integers(images, size=extra)).tolist(),
                np.append(labels, random.integers(1, CLASSES + 1, extra)).tolist(),
                np.vstack([bbox + random.uniform(0, 8, bbox.shape), _random_boxes(extra, random)])
                .round(2)
                .tolist(),
                np.append(random.uniform(0.3, 1, boxes), random.uniform(0.05, 0.6, extra)).tolist(),
                strict=True,
            )
            keys = ("image_id", "category_id", "bbox", "score")
            (root / "results/val.json").write_text(
                json.dumps([dict(zip(keys, row, strict=True)) for row in found])
            )


def _random_boxes(count: int, random: np.random.Generator) -> np.ndarray:
    sides = np.exp(random.uniform(np.log(8), np.log(400), (count, 2)))
    return np.hstack([random.random((count, 2)) * ([639, 479] - sides), sides]).round(2)


def _write_images(root: Path, split: str, count: int, random: np.random.Generator) -> None:
    import cv2

    pictures = []
    for _ in range(PICTURES):
        noise = random.integers(256, size=(6, 8, 3), dtype=np.uint8)
        pictures.append(
            cv2.imencode(".jpg", cv2.resize(noise, (640, 480)), [cv2.IMWRITE_JPEG_QUALITY, 10])[1].tobytes()
        )
    for n in range(count):
        # After the end of the picture, and long enough to reach the part of the file that is hashed.
        picture = pictures[n % PICTURES]
        (root / split / f"{n:012}.jpg").write_bytes(picture + (b"%9d" % n) * (len(picture) // 18))

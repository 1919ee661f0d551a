"""A small dataset, and ways to run the command line on it."""

import contextlib
import io
import json
import sys
from typing import NamedTuple

import cv2
import numpy as np

from frcnn.commands.cli import main
from frcnn.data.scenes import SHAPES, generate
from frcnn.runs.checkpoints import Checkpoints
from frcnn.runs.log import read_log

FRCNN = [sys.executable, "-m", "frcnn"]
LOOK_ALIKES = {"data.split_by": "file"}
CATEGORY_IDS = (3, 7, 8, 20)


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def frcnn(*arguments):
    """Run a command in this process, which saves importing TensorFlow again."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as ended:
            return Ended(ended.code, out.getvalue(), err.getvalue())
    raise AssertionError("click always exits")


def set_flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def train_arguments(data, out, settings):
    small = {"train.steps": 6, "train.batch_size": 2, "train.warmup_steps": 2, "train.short_side": [112, 128]}
    return [
        "train",
        "demo",
        "--data",
        str(data),
        "--out",
        str(out),
        *set_flags(small | LOOK_ALIKES | settings),
    ]


def write_scenes(folder):
    """Eight scenes, some widened or heightened, and one image without objects.

    Both splits show the same but for one pixel, so that a short run scores well. That needs LOOK_ALIKES.
    """
    images, annotations = [], []
    for split in ("train", "val"):
        (folder / split).mkdir()
    for number, scene in enumerate(generate("val").examples[:9], 1):
        image = np.pad(scene.source, [(0, 20 * (number % 3 == 1)), (0, 40 * (number % 3 == 2)), (0, 0)])
        if number == 9:
            image[:] = 40
        else:
            for (x1, y1, x2, y2), label in zip(scene.boxes.tolist(), scene.labels, strict=True):
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
                annotations.append(
                    box
                    | {
                        "id": len(annotations) + 1,
                        "image_id": 10 * number,
                        "category_id": CATEGORY_IDS[label],
                    }
                )
        images.append(
            {
                "id": 10 * number,
                "file_name": f"{number}.png",
                "height": image.shape[0],
                "width": image.shape[1],
            }
        )
        for split in ("train", "val"):
            image[0, 0, 0] = split == "val"
            cv2.imwrite(str(folder / split / f"{number}.png"), image[..., ::-1])
    categories = [{"id": id_, "name": name} for id_, name in zip(CATEGORY_IDS, SHAPES, strict=True)]
    for split in ("train", "val"):
        content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (folder / split / "_annotations.coco.json").write_text(json.dumps(content))
    return folder


def assert_same_run(a, b):
    """The same weights, optimizer state and log, to the bit."""
    first, second = Checkpoints(a).to_resume(), Checkpoints(b).to_resume()
    assert first.step == second.step
    np.testing.assert_equal(first.weights, second.weights)
    np.testing.assert_equal(first.optimizer, second.optimizer)
    logs = [[line | {"seconds": 0} for line in read_log(run)] for run in (a, b)]
    assert logs[0] == logs[1]
    assert [line["step"] for line in logs[0]] == list(range(1, first.step + 1))

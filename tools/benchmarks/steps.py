"""What the benchmarks of whole training steps share: a sample, a step to call, and a clock."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import cv2
import numpy as np

from frcnn.data.images import pixels
from frcnn.data.records import Example
from frcnn.data.scenes import generate

if TYPE_CHECKING:
    from frcnn.method import Method


def tiled_scene(size: tuple[int, int], first: int = 0) -> Example:
    """Four generated scenes in a square, stretched to (height, width): about 14 objects of 3 classes."""
    scenes = generate("val").examples[first : first + 4]
    height, width = scenes[0].size
    image = np.vstack([np.hstack([pixels(scene) for scene in pair]) for pair in (scenes[:2], scenes[2:])])
    corners = [(x, y, x, y) for y in (0, height) for x in (0, width)]
    boxes = np.concatenate([scene.boxes + corner for scene, corner in zip(scenes, corners, strict=True)])
    boxes *= [size[1] / (2 * width), size[0] / (2 * height)] * 2
    labels = np.concatenate([scene.labels for scene in scenes]) % 3
    stretched = np.asarray(cv2.resize(image, size[::-1]), np.uint8)
    return Example(
        first,
        f"tiles {first}",
        stretched,
        size,
        boxes.astype(np.float32),
        labels,
        np.zeros(len(labels), bool),
    )


def training_step(method: "Method", example: Example) -> Callable[[], object]:
    """All that the loop does for a step, on one batch that is already loaded."""
    from frcnn.batches.batch import make_batch
    from frcnn.batches.plan import Planner
    from frcnn.method.objective import Objective
    from frcnn.training.cluster import Cluster
    from frcnn.training.step import Trainer

    trainer = Trainer(Objective(method), method.settings.train, Cluster(1))
    batch = make_batch(
        [example], Planner([example], method.settings.train)(0), range(trainer.pass_size), 0, 0
    )
    return lambda: trainer.step([[batch]], 0)


def take_turns(
    calls: Mapping[str, Callable[[], object]], warm_up: int, repeats: int
) -> dict[str, list[float]]:
    """Each call's seconds. They take turns, so that a slow spell of the machine falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(warm_up + repeats):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    return {name: times[warm_up:] for name, times in seconds.items()}

"""Inputs and timing for the NMS benchmark and the GPU check. This needs only NumPy and `proposal`."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from proposal.boxes import Floats, base_anchors, clip, decode, grid_anchors, iou

# One for each input of a workload.
Calls = Sequence[Callable[[], object]]


class RpnOutput(NamedTuple):
    logits: Floats
    deltas: Floats
    anchors: Floats
    image_size: tuple[int, int]
    level_sizes: list[int]


class NmsInput(NamedTuple):
    boxes: Floats
    scores: Floats
    threshold: float
    limit: int


def rpn_outputs(folder: Path | None, kind: str) -> list[RpnOutput]:
    """The `single` or `pyramid` files of a folder; without a folder, generated ones."""
    if folder is None:
        return [_generate(kind, np.random.default_rng(seed)) for seed in range(2)]
    outputs = []
    for path in sorted(folder.glob(f"{kind}_*.npz")):
        with np.load(path) as file:
            size, levels = tuple(file["image_size"].tolist()), file["level_sizes"].tolist()
            outputs.append(RpnOutput(file["logits"], file["deltas"], file["anchors"], size, levels))
    if not outputs:
        raise FileNotFoundError(f"{folder} holds no {kind}_*.npz")
    return outputs


def _generate(kind: str, rng: np.random.Generator) -> RpnOutput:
    """Anchors score by their overlap with a few objects, plus noise."""
    height, width = (600, 1000) if kind == "single" else (800, 1333)
    sizes = {16: [128, 256, 512]} if kind == "single" else {s: [8 * s] for s in (4, 8, 16, 32, 64)}
    levels = [grid_anchors(base_anchors(sizes[s], [0.5, 1, 2]), (height // s, width // s), s) for s in sizes]
    anchors = np.concatenate(levels)
    centre, half = rng.uniform(0, (width, height), (12, 2)), rng.uniform(15, 150, (12, 2))
    overlap = iou(anchors, np.hstack([centre - half, centre + half]).astype(np.float32)).max(axis=1)
    logits, deltas = 8 * overlap + rng.normal(-4, 0.5, len(anchors)), rng.normal(0, 0.06, anchors.shape)
    level_sizes = [len(level) for level in levels]
    return RpnOutput(
        logits.astype(np.float32), deltas.astype(np.float32), anchors, (height, width), level_sizes
    )


def without_ties(rpn: RpnOutput) -> RpnOutput:
    """The same ranking from evenly spaced logits, since peers break ties in different ways."""
    logits = np.empty_like(rpn.logits)
    logits[np.argsort(-rpn.logits, kind="stable")] = np.linspace(4, 0.01, len(logits))
    return rpn._replace(logits=logits)


def best_boxes(outputs: list[RpnOutput], count: int, limit: int, threshold: float = 0.7) -> list[NmsInput]:
    """Each image's best boxes in order of score, as a proposal layer hands them to NMS."""
    inputs = []
    for logits, deltas, anchors, image_size, _ in map(without_ties, outputs):
        best = np.argsort(-logits, kind="stable")[:count]
        boxes = clip(decode(deltas[best], anchors[best]), image_size)
        inputs.append(NmsInput(boxes, logits[best], threshold, limit))
    return inputs


def main_workloads(single: list[RpnOutput], pyramid: list[RpnOutput]) -> dict[str, list[NmsInput]]:
    return {
        "12000 / 2000": best_boxes(single, 12000, 2000),
        "6000 / 300": best_boxes(single, 6000, 300),
        "2000 / 1000 (pyramid)": best_boxes(pyramid, 2000, 1000),
    }


def noisy_draws(outputs: list[RpnOutput], draws: int = 64) -> list[NmsInput]:
    """Each image's 1000 best boxes, keeping 100, with its real logits plus Gumbel noise, made positive."""
    rng, cases = np.random.default_rng(0), []
    for rpn, case in zip(outputs, best_boxes(outputs, 1000, 100), strict=True):
        scores = np.sort(rpn.logits)[:-1001:-1] + rng.gumbel(size=(draws, 1000))
        cases.append(case._replace(scores=(scores - scores.min() + 1).astype(np.float32)))
    return cases


def other_workloads(single: list[RpnOutput], pyramid: list[RpnOutput]) -> dict[str, list[NmsInput]]:
    """Cases that a kernel tuned to the main ones could be slow on."""
    rng = np.random.default_rng(0)

    def shuffled(case: NmsInput) -> NmsInput:
        order = rng.permutation(len(case.boxes))
        return case._replace(boxes=case.boxes[order], scores=case.scores[order])

    first = best_boxes(single[:1], 12000, 2000)[0]
    corner = rng.permutation(np.indices((110, 110), np.float32).reshape(2, -1).T)[: len(first.boxes)] * 10
    return {
        "unsorted": [shuffled(case) for case in best_boxes(single, 12000, 2000)],
        "IoU 0.5": best_boxes(single, 12000, 2000, 0.5),
        "IoU 0.3": best_boxes(single, 12000, 2000, 0.3),
        "all identical": [first._replace(boxes=np.tile(first.boxes[0], (len(first.boxes), 1)))],
        "none overlapping": [first._replace(boxes=np.hstack([corner, corner + 9]))],
        "120000 / 20000, unsorted": [shuffled(best_boxes(pyramid[:1], 120_000, 20_000)[0])],
    }


def milliseconds(contenders: Mapping[str, Calls], seconds: float) -> dict[str, float]:
    """Each contender's best of five turns, so that a burst of other work does not fall on one alone.

    One that has used twice its `seconds` gets no more turns.
    """
    best, spent = dict.fromkeys(contenders, float("inf")), dict.fromkeys(contenders, 0.0)
    for _ in range(5):
        for name, calls in contenders.items():
            if spent[name] <= 2 * seconds:
                start = time.perf_counter()
                best[name] = min(best[name], _turn(calls, seconds / 5))
                spent[name] += time.perf_counter() - start
    return best


def _turn(calls: Calls, seconds: float) -> float:
    """The mean of the calls' median times. They alternate, so the processor cannot learn one's branches."""
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while not rounds or time.perf_counter() < end:
        rounds.append([])
        for call in calls:
            start = time.perf_counter()
            call()
            rounds[-1].append(time.perf_counter() - start)
    return 1000 * float(np.median(rounds, axis=0).mean())


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])

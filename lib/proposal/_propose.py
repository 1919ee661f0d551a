"""From an RPN's outputs to region proposals, for one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proposal._boxes import Floats, Indices, clip, decode
from proposal._nms import nms


@dataclass(frozen=True)
class ProposalConfig:
    """How proposals are selected."""

    pre_nms_top_n: int = 2000
    post_nms_top_n: int = 1000
    iou_threshold: float = 0.7
    min_size: float = 0.0
    backend: str = "auto"


class Proposals(NamedTuple):
    """One image's proposals, best first."""

    boxes: Floats  # (R, 4)
    logits: Floats  # (R,)
    anchor_index: Indices  # (R,) the anchor that each came from


def propose(
    logits: Floats,
    deltas: Floats,
    anchors: Floats,
    image_size: tuple[int, int],
    config: ProposalConfig,
    level_sizes: Sequence[int] | None = None,
) -> Proposals:
    """Take each level's best anchors, decode, clip, drop small boxes, suppress, and keep the best."""
    edges = np.cumsum([0, *([len(logits)] if level_sizes is None else level_sizes)])
    best = [a + np.argsort(-logits[a:b], kind="stable")[: config.pre_nms_top_n] for a, b in zip(edges, edges[1:])]
    index = np.concatenate(best)
    boxes = clip(decode(deltas[index], anchors[index]), image_size)
    large = (boxes[:, 2:] - boxes[:, :2] > config.min_size).all(axis=1)
    index, boxes = index[large], boxes[large]
    level = np.searchsorted(edges, index, side="right")
    keep = nms(boxes, logits[index], config.iou_threshold, config.post_nms_top_n, groups=level, backend=config.backend)
    return Proposals(boxes[keep], logits[index[keep]], index[keep])

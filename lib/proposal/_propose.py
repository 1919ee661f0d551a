"""From an RPN's outputs to region proposals, for one image."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from proposal._backends import open_backend, require_backend_name
from proposal._checks import BadResultError, as_float32, require_between, require_count, require_finite
from proposal._nms import nms
from proposal.boxes import Floats, Indices, clip, decode

_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class ProposalConfig:
    """How proposals are selected. A value out of range is a ValueError. A top n of -1 is no limit.

    Examples:
        >>> config = proposal.ProposalConfig(pre_nms_top_n=6000, post_nms_top_n=300)
    """

    pre_nms_top_n: int = 2000  # anchors that go into NMS, from each level
    post_nms_top_n: int = 1000  # proposals that are kept, over all levels
    iou_threshold: float = 0.7  # for NMS, within a level
    min_size: float = 0.0  # both sides must be above it, in pixels
    backend: str = "auto"  # as for `nms`

    def __post_init__(self) -> None:
        for name in ("pre_nms_top_n", "post_nms_top_n"):
            if not (isinstance(count := getattr(self, name), int | np.integer) and count == -1):
                require_count(name, count, 1)
        require_between("iou_threshold", self.iou_threshold, 0, 1)
        require_between("min_size", self.min_size, 0, _LARGEST)
        # Only the spelling: settings that were saved on a machine with a GPU must load on one without.
        require_backend_name(self.backend)


def with_limits(config: ProposalConfig) -> ProposalConfig:
    """The config with a number that is never reached in place of -1."""
    unlimited = [name for name in ("pre_nms_top_n", "post_nms_top_n") if getattr(config, name) == -1]
    return replace(config, **dict.fromkeys(unlimited, 2**31 - 1)) if unlimited else config  # type: ignore[arg-type]


class Proposals(NamedTuple):
    """One image's proposals, best first."""

    boxes: Floats  # (R, 4)
    logits: Floats  # (R,)
    anchor_index: Indices  # (R,) the anchor that each came from


class Candidates(NamedTuple):
    """What one image's proposals are chosen from: each level's best anchors, decoded and clipped.

    Examples:
        >>> def from_the_finest_level(candidates, config):
        ...     rows = proposal.choose_by_nms(candidates, config)
        ...     return rows[candidates.levels[rows] == 0]
    """

    boxes: Floats  # (N, 4), level by level, and best first within a level
    logits: Floats  # (N,)
    levels: Indices  # (N,) the pyramid level of each, from 0
    image_size: tuple[int, int]  # height and width
    anchors: Any = None  # (N, 4) from which they were decoded
    anchor_index: Any = None  # (N,) among all the anchors
    rng: Any = None  # a NumPy Generator, if the layer is given `seeds`, as it is in the detector
    image_id: str | None = None  # if the layer is given `image_ids`


class Choice(NamedTuple):
    """What a chooser may return in place of the rows alone.

    Examples:
        >>> def with_halved_logits(candidates, config):
        ...     rows = proposal.choose_by_nms(candidates, config)
        ...     return proposal.Choice(rows, logits=candidates.logits[rows] / 2)
    """

    rows: Any  # (R,) of the candidates, best first
    logits: Any = None  # (R,) for the proposals to have in place of their anchors'
    notes: Any = None  # for a backward rule: anything that can be pickled


# choose(candidates, config) -> the rows of the candidates to keep, best first
Choose = Callable[[Candidates, ProposalConfig], Indices | Choice]


def choose_by_nms(candidates: Candidates, config: ProposalConfig) -> Indices:
    """Faster R-CNN's choice: NMS within each level, then the best of all levels.

    Returns:
        Rows of the candidates, best first.

    Examples:
        >>> def without_the_best(candidates, config):
        ...     return proposal.choose_by_nms(candidates, config)[1:]
    """
    boxes, logits, levels = candidates[:3]
    return nms(
        boxes, logits, config.iou_threshold, config.post_nms_top_n, groups=levels, backend=config.backend
    )


def propose(
    logits: Floats,
    deltas: Floats,
    anchors: Floats,
    image_size: tuple[int, int],
    config: ProposalConfig,
    level_sizes: Sequence[int] | None = None,
    *,
    choose: Choose = choose_by_nms,
) -> Proposals:
    """Take each level's best anchors, decode, clip, drop small boxes, suppress, and keep the best.

    Args:
        logits: (A,) objectness.
        deltas: (A, 4) as (dx, dy, dw, dh).
        anchors: (A, 4) as (x1, y1, x2, y2).
        image_size: (height, width).
        config: How many to keep, and the thresholds.
        level_sizes: The number of anchors in each level, in order. Levels never suppress each other.
        choose: In place of NMS. It returns rows of the `Candidates`, best first and each at most once, or a
            `Choice`. The first `post_nms_top_n` are kept.

    Raises:
        ValueError: The shapes disagree, or a row is not finite.

    Examples:
        >>> anchors = np.float32([[0, 0, 10, 10], [20, 20, 40, 40]])
        >>> logits, deltas = np.float32([0, 1]), np.zeros((2, 4), np.float32)
        >>> proposal.propose(logits, deltas, anchors, (32, 32), proposal.ProposalConfig()).boxes.tolist()
        [[20.0, 20.0, 32.0, 32.0], [0.0, 0.0, 10.0, 10.0]]
    """
    if not isinstance(config, ProposalConfig):
        raise ValueError(f"config must be a ProposalConfig, not {config!r}")
    config = with_limits(config)
    logits, deltas, anchors = _checked_rows(logits, deltas, anchors)
    _require_image_size(image_size)
    edges = _level_edges(level_sizes, len(logits))

    top_k = open_backend(config.backend).top_k
    best = [start + top_k(logits[start:end], config.pre_nms_top_n) for start, end in pairwise(edges)]
    index = np.concatenate(best)
    level = np.repeat(np.arange(len(best)), [len(chosen) for chosen in best])

    boxes = _decode_rows(deltas, anchors, index, image_size)
    large = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] > np.float32(config.min_size)).all(axis=1))
    index, boxes = index[large], boxes.take(large, axis=0)

    if choose is choose_by_nms:
        keep = choose_by_nms(Candidates(boxes, logits[index], level[large], image_size), config)
        return Proposals(boxes.take(keep, axis=0), logits[index[keep]], index[keep])
    candidates = Candidates(boxes, logits[index], level[large], image_size, anchors[index], index)
    # Copies, since the rules' gradients hold only for the boxes and logits as they were decoded.
    choice = as_choice(choose(deepcopy(candidates), config), len(boxes))
    keep = choice.rows[: config.post_nms_top_n]
    scores = candidates.logits[keep] if choice.logits is None else choice.logits[: len(keep)]
    return Proposals(boxes.take(keep, axis=0), scores, index[keep])


def as_choice(result: Any, count: int) -> Choice:
    """What a chooser returned, checked against the number of candidates."""
    is_pair = isinstance(result, tuple) and len(result) in (2, 3) and np.ndim(result[0]) == 1
    choice = Choice(*result) if is_pair else Choice(result)
    rows = np.asarray(choice.rows)
    problem = None
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        problem = f"{rows.dtype} of shape {rows.shape}"
    elif rows.size and not 0 <= rows.min() <= rows.max() < count:
        problem = f"rows from {rows.min()} to {rows.max()}"
    elif len(np.unique(rows)) < len(rows):
        problem = "a row twice"
    if problem:
        raise BadResultError(
            f"The choice of proposals must be a vector of distinct rows of the {count} candidates, "
            f"but it has {problem}."
        )
    logits = None if choice.logits is None else as_float32("logits", choice.logits)
    if logits is not None and (logits.shape != rows.shape or not np.isfinite(logits).all()):
        raise BadResultError(
            f"The choice of proposals must have a finite logit for each of its {len(rows)} rows, "
            f"but its logits have shape {logits.shape}, and {np.sum(~np.isfinite(logits))} are not finite."
        )
    return Choice(rows.astype(np.int64), logits, choice.notes)


def _decode_rows(deltas: Floats, anchors: Floats, index: Indices, image_size: tuple[int, int]) -> Floats:
    # In column order NumPy runs along the boxes and not across their four numbers: several times faster.
    chosen_deltas, chosen_anchors = (
        np.asfortranarray(rows.take(index, axis=0)) for rows in (deltas, anchors)
    )
    if not np.isfinite(chosen_anchors).all():  # the others change nothing, so they are spared the check
        require_finite(anchors=anchors)
    with np.errstate(over="ignore"):  # a centre that overflows is clipped like any other
        return clip(decode(chosen_deltas, chosen_anchors), image_size)


def _checked_rows(logits: Floats, deltas: Floats, anchors: Floats) -> tuple[Floats, Floats, Floats]:
    logits, deltas = as_float32("logits", logits), as_float32("deltas", deltas)
    anchors = as_float32("anchors", anchors)
    if logits.ndim != 1 or not deltas.shape == anchors.shape == (len(logits), 4):
        shapes = f"{logits.shape}, {deltas.shape} and {anchors.shape}"
        raise ValueError(f"logits must be (A,), deltas (A, 4) and anchors (A, 4), not {shapes}")
    require_finite(logits=logits, deltas=deltas)
    return logits, deltas, anchors


def _require_image_size(image_size: tuple[int, int]) -> None:
    size = as_float32("image_size", image_size)
    if size.shape != (2,) or not all(0 < side <= _LARGEST for side in size.tolist()):
        raise ValueError(f"image_size must be a positive (height, width), not {image_size!r}")


def _level_edges(level_sizes: Sequence[int] | None, count: int) -> list[int]:
    if level_sizes is None:
        return [0, count]
    sizes = np.asarray(level_sizes)
    if (
        sizes.ndim != 1
        or sizes.dtype.kind not in "iu"
        or not sizes.size
        or sizes.min() < 0
        or sizes.sum() != count
    ):
        raise ValueError(
            f"level_sizes must be counts that add up to the {count} anchors, not {sizes.tolist()}"
        )
    return [0, *accumulate(sizes.tolist())]

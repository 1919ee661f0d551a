"""A drop-in for the proposal layer of py-faster-rcnn and Faster-RCNN_TF, on the fast kernels.

Unlike the rest of the package, boxes here follow those code bases: both ends are pixels, so a width is
x2 - x1 + 1.
"""

import numpy as np
from numpy.typing import ArrayLike

from proposal._backends import open_backend
from proposal._checks import as_float32, as_ranking, require_finite
from proposal._nms import nms
from proposal._propose import ProposalConfig, with_limits
from proposal.boxes import Floats, clip, grid_anchors

__all__ = ["generate_anchors", "proposal_layer"]

_DEFAULTS = {"TRAIN": ProposalConfig(12000, 2000, 0.7, 16), "TEST": ProposalConfig(6000, 300, 0.7, 16)}


def generate_anchors(
    base_size: int = 16, ratios: ArrayLike = (0.5, 1, 2), scales: ArrayLike = (8, 16, 32)
) -> Floats:
    """The original base anchors, about the centre of the first cell. Scales vary fastest.

    Examples:
        >>> legacy.generate_anchors()[0].tolist()
        [-84.0, -40.0, 99.0, 55.0]
    """
    ratios, scales = _positive("ratios", ratios), _positive("scales", scales)
    width = np.round(np.sqrt(_positive("base_size", base_size, 1) ** 2 / ratios))
    shapes = np.stack([width, np.round(width * ratios)], axis=1)
    half = (shapes[:, None] * scales[:, None] - 1).reshape(-1, 2) / 2
    return ((base_size - 1) / 2 + np.concatenate([-half, half], axis=1)).astype(np.float32)


def proposal_layer(
    scores: ArrayLike,
    deltas: ArrayLike,
    im_info: ArrayLike,
    cfg_key: str | bytes | ProposalConfig,
    feat_stride: ArrayLike = 16,
    anchor_scales: ArrayLike = (8, 16, 32),
    *,
    anchor_ratios: ArrayLike = (0.5, 1, 2),
) -> Floats:
    """One image's regions, best first, as float32 (R, 5) rows of (0, x1, y1, x2, y2).

    Args:
        scores: (1, 2A, H, W) or (1, H, W, 2A), with the foreground in the last A channels.
        deltas: (1, 4A, H, W) or (1, H, W, 4A), laid out as `scores` is.
        im_info: (height, width, scale), alone or as one row.
        cfg_key: "TRAIN" or "TEST" for the original settings, or settings of your own. Their `min_size` is
            inclusive here, and is multiplied by the image's scale.
        feat_stride: Pixels for each cell of the map.
        anchor_scales: Anchor sizes, in units of 16 pixels.
        anchor_ratios: Anchor heights over widths.

    Examples:
        >>> scores, deltas = np.ones((1, 18, 38, 50)), np.zeros((1, 36, 38, 50))
        >>> legacy.proposal_layer(scores, deltas, [600, 800, 1.6], "TEST").shape
        (300, 5)
    """
    config = _settings(cfg_key)
    height, width, scale = _positive("im_info", im_info, 3).tolist()
    base = generate_anchors(ratios=anchor_ratios, scales=anchor_scales)
    scores, deltas = _channels_last(as_ranking("scores", scores), as_float32("deltas", deltas), len(base))
    anchors = grid_anchors(base, scores.shape[:2], _positive("feat_stride", feat_stride, 1).item())
    scores, deltas = scores[..., len(base) :].ravel(), deltas.reshape(-1, 4)
    require_finite(scores=scores, deltas=deltas)

    boxes = clip(_decode(np.asfortranarray(deltas), np.asfortranarray(anchors)), (height - 1, width - 1))
    large = np.flatnonzero(
        (boxes[:, 2:] - boxes[:, :2] + 1 >= np.float32(config.min_size * scale)).all(axis=1)
    )
    best = large[open_backend(config.backend).top_k(scores[large], config.pre_nms_top_n)]
    boxes = boxes[best]

    # Moving the far corner out by one gives the +1 areas.
    grown = boxes + np.array([0, 0, 1, 1], np.float32)
    keep = nms(grown, scores[best], config.iou_threshold, config.post_nms_top_n, backend=config.backend)
    return np.concatenate([np.zeros((len(keep), 1), np.float32), boxes[keep]], axis=1)


def _decode(deltas: Floats, anchors: Floats) -> Floats:
    """The original leaves the size uncapped and never takes the +1 off again. Trained weights expect that."""
    size = anchors[:, 2:] - anchors[:, :2] + 1
    # An infinity is clipped, and a NaN fails the size test.
    with np.errstate(over="ignore", invalid="ignore"):
        centre = deltas[:, :2] * size + (anchors[:, :2] + 0.5 * size)
        half = 0.5 * (np.exp(deltas[:, 2:]) * size)
        return np.concatenate([centre - half, centre + half], axis=1)


def _channels_last(scores: Floats, deltas: Floats, anchors: int) -> tuple[Floats, Floats]:
    """Both as (H, W, channels). Their shapes differ only on the channel axis, which gives the layout."""
    match scores.shape:
        case (1, channels, rows, columns) if channels == 2 * anchors and deltas.shape == (
            1,
            4 * anchors,
            rows,
            columns,
        ):
            return scores[0].transpose(1, 2, 0), deltas[0].transpose(1, 2, 0)
        case (1, rows, columns, channels) if channels == 2 * anchors and deltas.shape == (
            1,
            rows,
            columns,
            4 * anchors,
        ):
            return scores[0], deltas[0]
    raise ValueError(
        f"for one image and {anchors} anchors, scores and deltas must be (1, {2 * anchors}, H, W) and "
        f"(1, {4 * anchors}, H, W), or both channels-last, not {scores.shape} and {deltas.shape}"
    )


def _settings(cfg_key: object) -> ProposalConfig:
    if isinstance(cfg_key, ProposalConfig):
        return with_limits(cfg_key)
    key = np.asarray(cfg_key).tolist()  # py_func passes a string as bytes, or as an array that holds them
    name = key.decode() if isinstance(key, bytes) else str(key)
    if name not in _DEFAULTS:
        raise ValueError(f"cfg_key must be 'TRAIN', 'TEST' or a ProposalConfig, not {cfg_key!r}")
    return _DEFAULTS[name]


def _positive(name: str, values: ArrayLike, count: int | None = None) -> np.ndarray:
    array = np.asarray(values, np.float64).ravel()
    if not array.size or count not in (None, array.size) or not (np.isfinite(array) & (array > 0)).all():
        wanted = {None: "positive numbers", 1: "one positive number"}.get(count, f"{count} positive numbers")
        raise ValueError(f"{name} must be {wanted}, not {values!r}")
    return array

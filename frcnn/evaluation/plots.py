"""Precision-recall curves."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from frcnn.data.records import Category
from frcnn.evaluation.coco_metrics import AT_50, AT_75, Curves

_NAMED_CLASSES = 10  # as many as there are colours to tell apart


def plot_precision_recall(curves: Curves, classes: Sequence[Category], path: Path) -> None:
    """Two panels: the mean over classes at three IoU thresholds, and the classes at IoU 0.5."""
    scored = np.flatnonzero(~np.isnan(curves.precision[:, 0, 0, 0]))
    precision = curves.precision[scored, :, :, 0]
    recall = np.linspace(0, 1, precision.shape[-1])
    figure = Figure(figsize=(12, 4.5))
    figure.subplots_adjust(left=0.055, right=0.81, bottom=0.12, top=0.92, wspace=0.14)
    overall, per_class = figure.subplots(1, 2)

    for threshold, index in ((0.5, AT_50), (0.75, AT_75), (0.9, 8)):
        mean = precision[:, index].mean(axis=0)
        overall.plot(recall, mean, label=f"IoU {threshold}: AP {mean.mean():.3f}")
    overall.legend(loc="best")
    overall.set(title="Mean over classes", ylabel="Precision")

    ranked = np.argsort(-precision[:, AT_50].mean(axis=1), kind="stable")
    half = _NAMED_CLASSES // 2
    named = ranked if len(ranked) <= _NAMED_CLASSES else np.concatenate([ranked[:half], ranked[-half:]])
    per_class.plot(recall, precision[np.setdiff1d(ranked, named), AT_50].T, color="0.85", linewidth=0.6)
    lines = per_class.plot(recall, precision[named, AT_50].T)
    # The AP goes first because matplotlib hides a label that begins with an underscore.
    labels = [f"{precision[row, AT_50].mean():.3f}  {classes[scored[row]].name:.22}" for row in named]
    title = "AP50" if len(named) == len(ranked) else f"AP50, best and worst of {len(ranked)}"
    legend = per_class.legend(
        lines,
        labels,
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        alignment="left",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    per_class.set(title="Each class at IoU 0.5")

    for axes in (overall, per_class):
        axes.set(xlabel="Recall", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # such a letter is drawn as a box
        figure.savefig(path, dpi=100)

"""Precision-recall curves, and the confusion matrix."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from frcnn.data.records import Category
from frcnn.display.fonts import drawable, show_literally
from frcnn.evaluation.coco_metrics import AT_50, AT_75, Curves
from frcnn.evaluation.mistakes import Mistakes

_NAMED_CLASSES = 10  # as many as there are colours to tell apart
_CONFUSED_CLASSES = 20  # as many as leave room for the counts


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
    show_literally(legend.get_texts())
    per_class.set(title="Each class at IoU 0.5")

    for axes in (overall, per_class):
        axes.set(xlabel="Recall", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def plot_confusion(mistakes: Mistakes, classes: Sequence[Category], path: Path) -> None:
    """Plot the confusion matrix.

    Of many classes, those with the most mistakes are shown, and the others share a row and a column.
    """
    matrix = mistakes.confusion
    involved = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    worst = np.argsort(2 * matrix.diagonal()[:-1] - involved, kind="stable")
    shown = np.sort(worst[involved[worst] > 0][:_CONFUSED_CLASSES])
    groups = [(f"{classes[label].name:.22}", [label]) for label in shown]
    if others := np.setdiff1d(np.flatnonzero(involved), shown).tolist():
        groups.append((f"({len(others)} others)", others))
    groups.append(("(unmatched)", [len(classes)]))
    counts = np.array([[matrix[np.ix_(rows, columns)].sum() for _, columns in groups] for _, rows in groups])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side = 3.5 + 0.4 * len(groups)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.add_subplot(xlabel="Detected as", ylabel="True class")
    axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.35 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
    names = [drawable(name) for name, _ in groups]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    show_literally(axes.get_xticklabels() + axes.get_yticklabels())
    scoring = "" if mistakes.threshold is None else f", scoring {mistakes.threshold:.2f} or more"
    axes.set_title(f"Detections at IoU 0.5{scoring}", fontsize=11)
    figure.savefig(path, dpi=100)

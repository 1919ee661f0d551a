"""Plots of a study's scores and differences. Every seed is a point."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from frcnn.ablation.comparisons import Comparison
from frcnn.ablation.results import Result, scores_by_seed
from frcnn.ablation.study import Study
from frcnn.disk.files import replacing
from frcnn.display.fonts import show_literally

_MOST_INCHES = 200  # matplotlib refuses a picture much larger than this


def effects_figure(study: Study, results: Sequence[Result], comparisons: Sequence[Comparison]) -> Figure:
    """The primary metric: each arm's scores, and their differences from the baseline's."""
    metric, arms = study.metrics[0], list(study.arms)
    figure = Figure(figsize=(11, min(1.5 + 0.5 * len(arms), _MOST_INCHES)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    for row, arm in enumerate(arms):
        if scores := list(scores_by_seed(results, arm, metric).values()):
            left.plot(np.mean(scores), row, "D", color=arm_colour(study, arm))
            _seeds(left, scores, row, arm_colour(study, arm))
    primary = [each for each in comparisons if each.metric == metric]
    _differences(right, study, primary, arms)
    for each in primary:
        said = f"{each.verdict}\n(exploratory)" if each.kind == "exploratory" else f"{each.verdict}"
        place = (1.02, arms.index(each.arm))
        right.annotate(said, place, xycoords=("axes fraction", "data"), va="center", fontsize=9)
    label = f"{_short(metric.name)} minus that of {_short(study.baseline)}"
    if study.margin:
        right.axvspan(-study.margin, study.margin, color="0.92", zorder=0)
        label += f"; the margin of ±{study.margin:g} is grey"
    _rows(left, arms)
    title = figure.suptitle(
        f"{_short(study.name)}: each seed, the mean, its 95% interval, and thinly the joint one", fontsize=11
    )
    show_literally([title, left.set_xlabel(_short(metric.name)), right.set_xlabel(label)])
    return figure


def secondary_figure(study: Study, comparisons: Sequence[Comparison]) -> Figure | None:
    metrics, arms = study.metrics[1:], list(study.arms)[1:]
    if not metrics:
        return None
    columns = min(len(metrics), 3)
    rows = -(-len(metrics) // columns)
    height = min(0.5 + rows * (0.9 + 0.45 * len(arms)), _MOST_INCHES)
    figure = Figure(figsize=(3 + 3 * columns, height), layout="constrained")
    for number, metric in enumerate(metrics):
        axes = figure.add_subplot(rows, columns, number + 1)
        _differences(axes, study, [each for each in comparisons if each.metric == metric], arms)
        _rows(axes, arms)
        axes.tick_params(labelleft=number % columns == 0)
        show_literally([axes.set_title(_short(metric.name), fontsize=10)])
    title = (
        f"Differences from {_short(study.baseline)}: each seed, the mean, and its uncorrected 95% interval"
    )
    figure.suptitle(title, fontsize=11, wrap=True)
    return figure


def arm_colour(study: Study, arm: str) -> str:
    number = list(study.arms).index(arm)
    return f"C{number - 1}" if number else "black"


def save_figure(figure: Figure, path: Path) -> None:
    """A PDF has its fonts as TrueType, as publishers ask, and no date, so that it repeats to the byte."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    undated = {"CreationDate": None} if path.suffix == ".pdf" else {}
    with matplotlib.rc_context({"pdf.fonttype": 42}), replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=100, metadata=undated)
    figure.set_layout_engine("none")  # another format can reuse this layout, which is the slow part


def _differences(axes: Axes, study: Study, comparisons: Sequence[Comparison], arms: list[str]) -> None:
    axes.axvline(0, color="black", linewidth=0.8)
    for each in comparisons:
        row, colour, effect = arms.index(each.arm), arm_colour(study, each.arm), each.effect
        axes.plot([effect.joint_low, effect.joint_high], [row, row], color=colour, linewidth=0.8)
        axes.plot([effect.low, effect.high], [row, row], color=colour, linewidth=2.5)
        axes.plot(effect.mean, row, "D", color=colour)
        _seeds(axes, effect.differences.tolist(), row, colour)
    axes.locator_params("x", nbins=5)


def _seeds(axes: Axes, values: list[float], row: int, colour: str) -> None:
    """A little apart, so that equal ones can be counted."""
    axes.plot(values, row + np.linspace(0.2, 0.4, len(values)), ".", color=colour, alpha=0.6)


def _rows(axes: Axes, arms: list[str]) -> None:
    axes.set_yticks(range(len(arms)), [_short(arm) for arm in arms])
    axes.set_ylim(len(arms) - 0.4, -0.4)


def _short(name: str, length: int = 44) -> str:
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"

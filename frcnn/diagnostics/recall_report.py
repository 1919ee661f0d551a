"""Several runs' proposals compared, as text and as plots."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from frcnn.display.fonts import drawable, show_literally
from frcnn.display.tables import table
from frcnn.evaluation.proposal_quality import BEST, NEAR, NUMBERS, THRESHOLDS, Quality

Summaries = Mapping[str, dict[str, Any]]  # by the run's name
_CLASSES = 12  # the commonest are plotted


def format_summaries(summaries: Summaries) -> str:
    first = next(iter(summaries.values()))
    lines = {
        "recall at IoU 0.5": ("recall",),
        "recall at IoU 0.75": ("recall75",),
        "AR, over IoU 0.5 to 0.95": ("AR",),
        **{f"AR of the best {number}": ("by_number", number, "AR") for number in ("10", "100", "1000")},
        **{
            f"AR of {size} objects": ("by_size", size, "AR")
            for size, row in first["by_size"].items()
            if row["objects"]
        },
        "near an object: median IoU": ("near_iou",),
        "near an object: width over its width": ("near_width",),
        "near an object: height over its height": ("near_height",),
    }
    rows = [["proposals for the head", *(each["proposals"] for each in summaries.values())]]
    for title, path in lines.items():
        values = list(summaries.values())
        for key in path:
            values = [value[key] for value in values]
        rows.append([title, *("-" if value is None else f"{value:.3f}" for value in values)])
    rows.append(
        [f"objects uncovered, of {first['objects']:,}", *(each["uncovered"] for each in summaries.values())]
    )
    return table(["", *summaries], rows)


def plot_recall(summaries: Summaries, qualities: Mapping[str, Quality], path: Path) -> None:
    figure = Figure(figsize=(14, 8), layout="constrained")
    by_number, by_iou, by_size, by_class, sizes, overlaps = figure.subplots(2, 3).flat
    first, width = next(iter(summaries.values())), 0.8 / len(summaries)
    groups = {
        "by_size": (by_size, [name for name, row in first["by_size"].items() if row["objects"]]),
        "by_class": (
            by_class,
            sorted(first["by_class"], key=lambda name: -first["by_class"][name]["objects"])[:_CLASSES],
        ),
    }
    for number, (name, summary) in enumerate(summaries.items()):
        colour, quality = f"C{number}", qualities[name]
        for key, line, label in (("recall", "-", f" {name}"), ("recall75", "--", None)):
            by_number.plot(
                NUMBERS, [row[key] for row in summary["by_number"].values()], line, color=colour, label=label
            )
        by_iou.plot(THRESHOLDS, list(summary["by_iou"].values()), color=colour, marker=".")
        for key, (axes, names) in groups.items():
            places = np.arange(len(names)) + (number + 0.5) * width - 0.4
            axes.bar(places, [summary[key][each]["AR"] for each in names], width, color=colour)
        outline: dict[str, Any] = {"histtype": "step", "color": colour, "linewidth": 1.5}
        for sides, line in zip(quality.near_sides.T, ("-", "--"), strict=True):
            sizes.hist(sides, np.geomspace(0.4, 2.5, 25).tolist(), linestyle=line, **outline)
        overlaps.hist(quality.near_iou, np.linspace(NEAR, 1, 29).tolist(), **outline)
    for key, (axes, names) in groups.items():
        ticks = [drawable(f"{name:.16} ({first[key][name]['objects']})") for name in names]
        axes.set_xticks(range(len(names)), ticks, rotation=35, ha="right", rotation_mode="anchor")
        axes.set(title=f"AR by {key.removeprefix('by_')}", ylim=(0, 1))
        show_literally(axes.get_xticklabels())
    by_number.set(
        title="Recall at IoU 0.5 and, dashed, 0.75", xlabel="Proposals", xscale="log", ylim=(0, 1.02)
    )
    by_iou.set(title="Recall of those that the head is given", xlabel="IoU", ylim=(0, 1.02))
    sizes.set(title=f"The best {BEST} proposals, where near an object", xscale="log", ylabel="Proposals")
    sizes.set_xticks([0.5, 0.7, 1, 1.4, 2], ["0.5", "0.7", "1", "1.4", "2"])
    sizes.set_xlabel("Width and, dashed, height, over the object's")
    sizes.minorticks_off()
    overlaps.set(title="The same proposals", xlabel="IoU with the object")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    show_literally(figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=12).get_texts())
    figure.savefig(path, dpi=100)

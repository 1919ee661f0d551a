"""A study's pictures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from frcnn.ablation.statistics import Effect
from frcnn.ablation.study import Study
from frcnn.runs.log import read_log

OVER_TRAINING = {
    "carried_norm": "Norm of the gradient through proposals",
    "carried_cosine": "Its cosine with the RPN's own gradient",
    "gradient_clipped": "Share of steps clipped",
    "proposal_size": "Proposals' mean size, in pixels",
    "proposal_iou": "Proposals' mean IoU with their best object",
    "head_class": "The head's class loss",
}
BINS = 25


def plot_effects(study: Study, effects: Mapping[str, Effect], path: Path) -> None:
    figure = Figure(figsize=(8, 1.5 + 0.55 * len(effects)), layout="constrained")
    axes = figure.add_subplot(
        ylim=(len(effects) - 0.5, -0.5), xlabel=f"AP minus that of {next(iter(study.arms))}"
    )
    axes.axvline(0, color="black", linewidth=0.8)
    for row, (arm, effect) in enumerate(effects.items()):
        colour = "C0" if arm in study.planned else "grey"
        axes.plot([effect.low, effect.high], [row, row], color=colour, linewidth=2.5)
        axes.plot(effect.mean, row, "D", color=colour)
        axes.plot(
            effect.differences, np.full(len(effect.differences), row + 0.22), ".", color=colour, alpha=0.6
        )
    axes.set_yticks(
        range(len(effects)), [arm if arm in study.planned else f"{arm} (exploratory)" for arm in effects]
    )
    title = f"{study.name}: the mean difference, its 95% interval, and each seed"
    axes.set_title(title, fontsize=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def plot_training(study: Study, out: Path, path: Path) -> None:
    """Each arm's mean over its seeds, and over stretches of steps."""
    figure = Figure(figsize=(13, 6.4), layout="constrained")
    panels = dict(zip(OVER_TRAINING, figure.subplots(2, 3, sharex=True).flat, strict=True))
    for key, axes in panels.items():
        axes.set_title(OVER_TRAINING[key], fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("step", fontsize=10)
    for number, arm in enumerate(study.arms):
        log = [line for trial in study.trials if trial.arm == arm for line in read_log(trial.folder(out))]
        for key, axes in panels.items():
            points = np.array(sorted((line["step"], line[key]) for line in log if line.get(key) is not None))
            if len(points):
                means = [part.mean(axis=0) for part in np.array_split(points, min(BINS, len(points)))]
                axes.plot(*np.transpose(means), color=f"C{number - 1}" if number else "black", label=arm)
    if any(line.get_ydata().any() for line in panels["carried_norm"].lines):
        panels["carried_norm"].set_yscale("log")
    if panels["proposal_iou"].lines:
        figure.legend(handles=panels["proposal_iou"].lines, loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=100)

"""Loss curves from a run's log."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from frcnn.disk.files import naming
from frcnn.runs.log import Line


def plot_curves(log: Sequence[Line], keys: Sequence[str], path: Path) -> None:
    """A panel for each of `keys` in the log: the values, their running mean, and any validation loss."""
    series = {key: points for key in keys if len(points := _points(log, key))}
    rows = -(-len(series) // 4)
    figure = Figure(figsize=(13, 3 * rows))  # a layout engine would draw it twice
    figure.subplots_adjust(0.055, 0.17 / rows, 0.985, 1 - 0.11 / rows, wspace=0.27, hspace=0.4)
    for number, (key, points) in enumerate(series.items(), 1):
        axes = figure.add_subplot(rows, 4, number, xlabel="step")
        axes.set_title(key, parse_math=False)
        window = max(len(points) // 30, 1)
        smooth = [np.convolve(column, np.ones(window) / window, "valid") for column in points.T]
        axes.plot(*points.T, color="C0", alpha=0.2, linewidth=0.6)
        axes.plot(*smooth, color="C0", marker="o" if len(points) < 30 else None)
        shown = smooth[1]
        if len(validation := _points(log, f"val_{key}")):
            axes.plot(*validation.T, color="C1", marker="o", markersize=4, label="validation")
            axes.legend(frameon=False)
            shown = np.append(shown, validation[:, 1])
        if shown.min() >= 0 and shown.max() > 0:
            # Single steps can be far higher, and would flatten the curve.
            axes.set_ylim(0, 1.4 * shown.max())
        axes.spines[["top", "right"]].set_visible(False)
    with naming(path):
        figure.savefig(path, dpi=100)


def _points(log: Sequence[Line], key: str) -> np.ndarray:
    return np.array([(line["step"], line[key]) for line in log if line.get(key) is not None])

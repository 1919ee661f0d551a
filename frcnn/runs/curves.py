"""Loss curves from a run's log."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from frcnn.disk.files import naming
from frcnn.runs.log import Line


def plot_curves(log: Sequence[Line], keys: Sequence[str], path: Path) -> None:
    """A panel for each of `keys` that the log has: the values, and their running mean."""
    series = {
        key: np.array([(line["step"], line[key]) for line in log if line.get(key) is not None])
        for key in keys
    }
    series = {key: points for key, points in series.items() if len(points)}
    rows = -(-len(series) // 4)
    figure = Figure(figsize=(13, 3 * rows), layout="constrained")
    for number, (key, points) in enumerate(series.items(), 1):
        axes = figure.add_subplot(rows, 4, number, xlabel="step")
        axes.set_title(key, parse_math=False)
        window = max(len(points) // 30, 1)
        smooth = [np.convolve(column, np.ones(window) / window, "valid") for column in points.T]
        axes.plot(*points.T, color="C0", alpha=0.2, linewidth=0.6)
        axes.plot(*smooth, color="C0", marker="o" if len(points) < 30 else None)
        if smooth[1].min() >= 0 and smooth[1].max() > 0:
            # Single steps can be far higher, and would flatten the curve.
            axes.set_ylim(0, 1.4 * smooth[1].max())
        axes.spines[["top", "right"]].set_visible(False)
    with naming(path):
        figure.savefig(path, dpi=100)

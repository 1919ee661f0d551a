"""Whatever a study's runs logged, over training."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from frcnn.ablation.plots import arm_colour
from frcnn.ablation.results import Result
from frcnn.ablation.study import Study
from frcnn.display.fonts import show_literally

# These come first. Losses, and figures of the user's own, follow under the names that they have in the log.
_TITLES = {
    "val_AP": "Validation AP",
    "proposal_iou": "Proposals' mean IoU with their object",
    "proposal_size": "Proposals' mean size, in pixels",
    "gradient_clipped": "Share of steps clipped",
    "carried_norm": "Norm of the gradient through proposals",
    "carried_cosine": "Its cosine with the RPN's own gradient",
}
_LEFT_OUT = ("step", "seconds", "learning_rate", "val_AP50", "val_AP75")
_LOGARITHMIC = ("carried_norm", "carried_ratio", "gradient_norm")
_MOST_PANELS = 24

Curve = dict[int, NDArray[np.float64]]  # the mean step and the mean value in each stretch of a run


def training_figure(study: Study, results: Sequence[Result]) -> Figure | None:
    """Each arm's mean over its seeds, a band from its lowest seed to its highest, and each seed's end."""
    curves: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for key, stretches in result.log.curves.items():
            if key not in _LEFT_OUT:
                curves[key][result.trial.arm].append({int(at): np.array(point) for at, *point in stretches})
    keys = [key for key in dict.fromkeys([*_TITLES, *curves]) if key in curves][:_MOST_PANELS]
    if not keys:
        return None
    rows = -(-len(keys) // 4)
    height = 0.7 + 2.5 * rows + 0.25 * -(-len(study.arms) // 4)
    figure = Figure(figsize=(14, min(height, 200)), layout="constrained")
    styles: dict[str, tuple[Any, Any]] = {
        arm: (arm_colour(study, arm), ("-", "--", ":", "-.")[max(number - 1, 0) // 10 % 4])
        for number, arm in enumerate(study.arms)
    }
    for number, key in enumerate(keys, 1):
        axes = figure.add_subplot(rows, 4, number)
        show_literally([axes.set_title(_TITLES.get(key, f"{key:.40}"), fontsize=10)])
        for arm, seeds in curves[key].items():
            _draw(axes, seeds, *styles[arm])
        if key in _LOGARITHMIC and axes.dataLim.ymax > 0:
            axes.set_yscale("log")
    handles = [Line2D([], [], color=colour, linestyle=dashes) for colour, dashes in styles.values()]
    title = (
        "Against the step: the mean over seeds, a band from the lowest to the highest, and each seed's end"
    )
    figure.legend(handles, list(styles), loc="outside upper center", ncols=4, frameon=False, title=title)
    return figure


def _draw(axes: Axes, seeds: list[Curve], colour: str, dashes: str) -> None:
    """A run that ended early has no part in later stretches."""
    stretches = [np.array([seed[at] for seed in seeds if at in seed]) for at in sorted(set().union(*seeds))]
    step, mean = np.transpose([points.mean(axis=0) for points in stretches])
    low, high = np.transpose([(points[:, 1].min(), points[:, 1].max()) for points in stretches])
    axes.fill_between(step, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.plot(step, mean, color=colour, linestyle=dashes)
    axes.plot(*np.transpose([seed[max(seed)] for seed in seeds]), ".", color=colour, markersize=4, alpha=0.7)

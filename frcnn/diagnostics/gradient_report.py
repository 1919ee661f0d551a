"""The table of losses against parts, as text and as a picture."""

import textwrap
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from frcnn.diagnostics.gradient_table import Gap, GradientTable
from frcnn.display import tables
from frcnn.display.fonts import show_literally

Gaps = dict[tuple[str, str], Gap]


def format_table(table: GradientTable, gaps: Gaps) -> str:
    rows = [[loss, *map(_cell, (*row.values(), table.losses[loss]))] for loss, row in table.norms.items()]
    grid = tables.table(["gradient norm", *_parts(table), "(loss)"], rows)
    reasons = [f"{loss} -> {part}: {gap.reason}" for (loss, part), gap in gaps.items()]
    return "\n".join([grid, "", *reasons, "", _verdict(table)])


def draw_table(table: GradientTable, gaps: Gaps, title: str, path: Path) -> None:
    parts, losses = _parts(table), list(table.norms)
    figure = Figure(figsize=(1.6 * (len(parts) + 1), 1.1 + 0.65 * len(losses)), layout="constrained")
    axes = figure.add_subplot(xlim=(-0.5, len(parts) - 0.5), ylim=(len(losses) - 0.5, -0.5), frame_on=False)
    for y, (loss, row) in enumerate(table.norms.items()):
        for x, (part, norm) in enumerate(row.items()):
            colour, text = "#bcdcf5" if norm else "#eeeeee", _cell(norm)
            if (gap := gaps.get((loss, part))) and gap.blocker:
                colour, text = "#f9c9b0", f"none\nblocked by {gap.blocker}"
            elif part == "rpn" and loss in table.through:
                colour, text = "#b9e3b4", f"{text}\nthrough proposals"
            axes.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, color=colour))
            ink = "#777777" if colour == "#eeeeee" else "black"
            axes.text(x, y, text, ha="center", va="center", color=ink, size=10 if len(text) < 24 else 8)
    axes.set_xticks(range(len(parts)), parts)
    axes.set_yticks(range(len(losses)), losses)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=11)
    words = [
        axes.set_title(title, pad=10),
        figure.supxlabel(textwrap.fill(_verdict(table), 100), fontsize=10),
    ]
    show_literally([*words, *axes.get_xticklabels(), *axes.get_yticklabels()])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _parts(table: GradientTable) -> list[str]:
    return list(next(iter(table.norms.values())))


def _cell(norm: float | None) -> str:
    return "none" if norm is None else "zero" if norm == 0 else f"{norm:.3g}"


def _verdict(table: GradientTable) -> str:
    through, direct = (
        " and ".join(x for x in table.norms if x in group) for group in (table.through, table.direct)
    )
    if through:
        also = "also " if direct else ""
        return f"The RPN's weights {also}learn from {through}, through the proposals."
    if direct:
        return f"The RPN's weights change because of {direct}, not through the proposals."
    return "No loss reaches the RPN's weights."

"""The table of losses against parts, as text and as a picture."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from frcnn.model.detector import PARTS
from frcnn.training.gradient_table import GradientTable

Reasons = dict[tuple[str, str], str]


def format_table(table: GradientTable, reasons: Reasons) -> str:
    lines = [f"{'gradient norm':<16}" + "".join(f"{title:>11}" for title in (*PARTS, "(loss)"))]
    for loss, row in table.norms.items():
        lines.append(f"{loss:<16}" + "".join(f"{_cell(x):>11}" for x in (*row.values(), table.losses[loss])))
    lines += ["", *(f"{loss} -> {part}: {reason}" for (loss, part), reason in reasons.items())]
    return "\n".join([*lines, "", _verdict(table)])


def draw_table(table: GradientTable, reasons: Reasons, title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 3.7), layout="constrained")
    axes = figure.add_subplot(xlim=(-0.5, 3.5), ylim=(3.5, -0.5), frame_on=False)
    for y, (loss, row) in enumerate(table.norms.items()):
        for x, (part, norm) in enumerate(row.items()):
            reason, text = reasons.get((loss, part), ""), _cell(norm)
            colour = "#bcdcf5" if norm else "#eeeeee"
            if reason.startswith("blocked"):
                colour, text = "#f9c9b0", f"none\n{reason.partition(' op at ')[0].replace(' the', '')}"
            elif norm and part == "rpn" and loss.startswith("head"):
                colour, text = "#b9e3b4", f"{text}\nthrough proposals"
            axes.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, color=colour))
            axes.text(
                x, y, text, ha="center", va="center", color="#777777" if colour == "#eeeeee" else "black"
            )
    axes.set_xticks(range(4), PARTS)
    axes.set_yticks(range(4), list(table.norms))
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=11)
    axes.set_title(title, parse_math=False, pad=10)
    figure.supxlabel(_verdict(table), fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _cell(norm: float | None) -> str:
    return "none" if norm is None else "zero" if norm == 0 else f"{norm:.3g}"


def _verdict(table: GradientTable) -> str:
    sources = [loss for loss, row in table.norms.items() if row["rpn"]]
    through = [loss for loss in sources if loss.startswith("head")]
    if through:
        return f"The RPN's weights also learn from {' and '.join(through)}, through the proposals."
    if sources:
        return f"The RPN's weights change because of {' and '.join(sources)}, not through the proposals."
    return "No loss reaches the RPN's weights."

"""The diagnosis of a gradient, as text and as a picture."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from frcnn.diagnostics.pushes import BANDS, DISTANCES
from frcnn.display.fonts import show_literally
from frcnn.display.tables import table

Diagnosis = dict[str, Any]

_OF_PUSHES = """The path sampling is
through where RoIAlign looks, targets through the box that regression is measured from, and whole is both.
Each figure is a mean cosine: of the push with the way to the object, of the push with shrinking, and
(shrink wanted) of the way to the object with shrinking. Strength is the push's mean norm."""
_OF_MOVES = """After a real move along that push, the loss's fall as a share of the predicted fall.
1 is as predicted, and below 0 the loss rose. First with each proposal's label held, then with the moved ones
labelled afresh, when one can escape a loss by leaving the foreground."""


def format_diagnosis(diagnosis: Diagnosis) -> str:
    pushes = [
        [f"{row['loss']}, {row['path']}", "{} to {}".format(*row["iou"]), row["proposals"]]
        + [f"{row[key]:+.2f}" for key in ("towards", "shrink", "shrink_wanted")]
        + [f"{row['strength']:.1e}"]
        for row in diagnosis["pushes"]
    ]
    moves: dict[str, dict[int, str]] = defaultdict(dict)
    for row in diagnosis["moves"]:
        moves["{loss}, {path}, {regions}".format(**row)][row["pixels"]] = (
            "{held:+.2f} / {matched_again:+.2f}".format(**row)
        )
    scores = [
        [name, *(f"{value:.3f}" for value in row.values())] for name, row in diagnosis["scores"].items()
    ]
    return "\n\n".join(
        [
            f"This run was trained with {diagnosis['trained_with']}.",
            f"Where each loss would push the best proposals of {diagnosis['images']} images. {_OF_PUSHES}",
            table(
                ["loss, path", "IoU", "proposals", "to the object", "shrink", "shrink wanted", "strength"],
                pushes,
            ),
            _OF_MOVES,
            table(
                ["loss, path, regions", *(f"{distance} px" for distance in DISTANCES)],
                [[name, *(row.get(distance, "-") for distance in DISTANCES)] for name, row in moves.items()],
            ),
            f"This run's head on {diagnosis['scored_images']} images, given other proposals.",
            table(["proposals", "AP", "AP50", "AP75"], scores),
        ]
    )


def draw_diagnosis(diagnosis: Diagnosis, title: str, path: Path) -> None:
    figure = Figure(figsize=(13, 4.4), layout="constrained")
    towards, shrink, falls = figure.subplots(1, 3)
    for number, key in enumerate(dict.fromkeys((row["loss"], row["path"]) for row in diagnosis["pushes"])):
        style: dict[str, Any] = {"color": f"C{number}", "marker": "o"}
        rows = [row for row in diagnosis["pushes"] if (row["loss"], row["path"]) == key]
        bands = [BANDS.index(tuple(row["iou"])) for row in rows]
        towards.plot(bands, [row["towards"] for row in rows], label=" {}, {}".format(*key), **style)
        shrink.plot(bands, [row["shrink"] for row in rows], **style)
        rows = [
            row
            for row in diagnosis["moves"]
            if (row["loss"], row["path"], row["regions"]) == (*key, "foreground")
        ]
        for labels, line in (("held", "-"), ("matched_again", ":")):
            falls.plot(
                [row["pixels"] for row in rows], [row[labels] for row in rows], linestyle=line, **style
            )
    for axes, name in ((towards, "Towards the object"), (shrink, "Towards shrinking")):
        axes.set_xticks(range(len(BANDS)), ["{} to {}".format(*band) for band in BANDS])
        axes.set(title=name, xlabel="The proposal's IoU", ylabel="Mean cosine of the push", ylim=(-1, 1))
    falls.set(title="Foreground, really moved", xscale="log", xlabel="Pixels (dotted: labels matched again)")
    falls.set(ylabel="The loss's fall over the predicted fall")
    falls.set_xticks(DISTANCES, map(str, DISTANCES))
    falls.minorticks_off()
    for axes in figure.axes:
        axes.axhline(0, color="black", linewidth=0.8)
        axes.grid(alpha=0.3)
    legend = figure.legend(loc="outside lower center", ncols=4, frameon=False)
    show_literally([figure.suptitle(title), *legend.get_texts()])
    figure.savefig(path, dpi=100)

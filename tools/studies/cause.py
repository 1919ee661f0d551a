"""The diagnosis of `frcnn gradients --diagnose`, for every run of a study and over training."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure

from frcnn.data.records import Split
from frcnn.evaluation.proposal_quality import measure, summarize
from frcnn.machine.runtime import configure_process, start_tensorflow
from frcnn.runs.folder import RunFolder
from proposal.boxes import Floats

Row = dict[str, Any]
LOGGED = ("rpn_box", "head_class", "head_box", "proposal_size")


@click.command()
@click.argument("study", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--images", default=50, show_default=True, help="For the pushes and the moves.")
def command(study: Path, out: Path, images: int) -> None:
    """Write pushes.png, and the CSV files pushes, moves, scores, proposals and ends, for the folder STUDY.

    The ends are the log's means over the last tenth of training. Pushes are taken at every checkpoint, and
    the rest at the last. Each head is also scored on the proposals of the other arms at its seed.
    """
    configure_process()
    start_tensorflow()
    seeds = defaultdict(list)
    for path in sorted(study.glob("runs/*/seed*")):
        seeds[int(path.name.removeprefix("seed"))].append(path)
    if not seeds:
        raise click.UsageError(f"{study} holds no runs")
    tables: dict[str, list[Row]] = defaultdict(list)
    for seed, paths in seeds.items():
        for name, arm, row in _diagnose(paths, images):
            tables[name].append({"arm": arm, "seed": seed} | row)
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        with (out / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(
                {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in r.items()} for r in rows
            )
    draw(tables["pushes"], out / "pushes.png")


def _diagnose(paths: list[Path], images: int) -> Iterator[tuple[str, str, Row]]:
    """Each row of one seed, with its table's name and its arm's."""
    from frcnn.diagnostics.headroom import scores_by_proposals
    from frcnn.diagnostics.opened import open_together
    from frcnn.diagnostics.probe import Probe
    from frcnn.diagnostics.pushes import Moves, directions, pushed
    from frcnn.evaluation.sheets import spread
    from frcnn.inference.load import load_method

    probes, proposals = {}, {}
    for run, split in open_together(paths, None, None, {}).values():
        arm, probe = run.path.parent.name, Probe(load_method(run))
        examples = spread([example for example in split.examples if not example.crowd.all()], images)
        for step in run.checkpoints.steps():
            probe.method.detector.assign(run.checkpoints.weights(step))
            for row in directions(pushed(probe, probed) for probed in probe.run(examples)):
                yield "pushes", arm, {"step": step} | row | {"iou": "{} to {}".format(*row["iou"])}
        moves = Moves()
        for probed in probe.run(examples):
            moves.add(probe, probed, pushed(probe, probed))
        yield from (("moves", arm, row) for row in moves.rows())
        yield "ends", arm, ends(run)
        probes[arm] = probe
        proposals[arm] = [probed.in_pixels(probed.outputs.proposals) for probed in probe.run(split.examples)]
        yield "proposals", arm, coverage(split, [boxes for boxes, _ in proposals[arm]])
    for arm, probe in probes.items():
        others = {other: found for other, found in proposals.items() if other != arm}
        for name, scores in scores_by_proposals(probe, split, others).items():
            yield "scores", arm, {"proposals": name} | scores


def coverage(split: Split, proposals: list[Floats]) -> Row:
    found = summarize(measure(split, proposals, proposals), split)
    near = {key: found[key] for key in ("near_iou", "near_width", "near_height")}
    return near | {f"recall_{size}": row["recall"] for size, row in found["by_size"].items()}


def ends(run: RunFolder) -> Row:
    log = run.log()
    return {key: float(np.mean([line[key] for line in log[len(log) * 9 // 10 :]])) for key in LOGGED}


def draw(pushes: list[Row], path: Path) -> None:
    """A row for each arm and a panel for each band of IoU. Lines are means over the seeds."""
    arms, bands = (sorted({row[key] for row in pushes}) for key in ("arm", "iou"))
    kinds = list(dict.fromkeys((row["loss"], row["path"]) for row in pushes))
    points: dict[tuple[Any, ...], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in pushes:
        points[row["arm"], row["iou"], (row["loss"], row["path"])][int(row["step"])].append(
            float(row["towards"])
        )
    figure = Figure(figsize=(2.7 * len(bands), 1 + 1.9 * len(arms)), layout="constrained")
    panels = figure.subplots(len(arms), len(bands), sharex=True, sharey=True, squeeze=False)
    lines = {}
    for (arm, band, kind), by_step in points.items():
        axes, steps = panels[arms.index(arm), bands.index(band)], sorted(by_step)
        means = [np.mean(by_step[step]) for step in steps]
        (lines[", ".join(kind)],) = axes.plot(steps, means, marker=".", color=f"C{kinds.index(kind)}")
    for (down, across), axes in np.ndenumerate(panels):
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=f"IoU {bands[across]}" * (down == 0), ylabel=arms[down], xlabel="Step")
        axes.label_outer()
        axes.grid(alpha=0.3)
    figure.suptitle("The mean cosine of a proposal's push with the way to its object")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    command()

"""`proposal.nms` and `proposal.propose` beside their peers."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import proposal
from benchmarks.nms_peers import Prepare, installed_peers, openvino_draws, torchvision_layer
from benchmarks.nms_workloads import (
    NmsInput,
    RpnOutput,
    main_workloads,
    markdown_table,
    milliseconds,
    noisy_draws,
    other_workloads,
    rpn_outputs,
    without_ties,
)
from proposal._cpu import instruction_sets
from proposal.boxes import iou

# Milliseconds by contender, then by workload. Ours comes first.
Times = dict[str, dict[str, float]]


@click.command("nms")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of RPN outputs, single_*.npz and pyramid_*.npz. Without it they are generated.",
)
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw the first table to this file."
)
@click.option("--seconds", default=0.5, show_default=True, help="How long to time each cell.")
def command(data: Path | None, plot: Path | None, seconds: float) -> None:
    """Time NMS and the proposal layer, after checking that every result agrees. Prints Markdown."""
    if "cpu" not in proposal.backends():
        raise click.UsageError("the C++ back end is missing; `frcnn doctor` says why")
    try:
        single, pyramid = rpn_outputs(data, "single"), rpn_outputs(data, "pyramid")
    except FileNotFoundError as error:
        raise click.UsageError(str(error)) from None
    ours = {f"frcnn, {name}": partial(_ours, f"cpu:{name}") for name in reversed(instruction_sets())}
    peers = installed_peers()

    main = _race(ours | peers, main_workloads(single, pyramid), seconds)
    click.echo(_table("NMS, boxes in / kept", main))
    # The other peers take seconds for each of these.
    rival = {name: prepare for name, prepare in peers.items() if name.startswith("OpenVINO")}
    click.echo(_table("Other inputs", _race(ours | rival, other_workloads(single, pyramid), seconds)))
    click.echo(_table("64 draws, 1000 / 100", _race_draws(single, pyramid, next(iter(rival), None), seconds)))
    torchvision = next((name for name in peers if name.startswith("torchvision")), None)
    click.echo(_table("Proposal layer", _race_layers(single, pyramid, torchvision, seconds)))
    if plot:
        _draw(main, plot)


def _ours(backend: str, case: NmsInput) -> Callable[[], Any]:
    return partial(proposal.nms, *case, backend=backend)


def _race(contenders: dict[str, Prepare], workloads: dict[str, list[NmsInput]], seconds: float) -> Times:
    times: Times = {name: {} for name in contenders}
    for workload, cases in workloads.items():
        expected = [proposal.nms(*case) for case in cases]
        calls = {name: [prepare(case) for case in cases] for name, prepare in contenders.items()}
        for name in calls:
            if not all(
                np.array_equal(call(), kept) for call, kept in zip(calls[name], expected, strict=True)
            ):
                raise click.ClickException(f"{name} and proposal.nms keep different boxes on {workload}")
        for name, time in milliseconds(calls, seconds).items():
            times[name][workload] = time
    return times


def _race_draws(single: list[RpnOutput], pyramid: list[RpnOutput], peer: str | None, seconds: float) -> Times:
    """The same boxes under 64 draws of Gumbel noise."""

    def one_by_one(case: NmsInput) -> list[np.ndarray]:
        return [proposal.nms(case.boxes, scores, case.threshold, case.limit) for scores in case.scores]

    times: Times = {}
    for workload, outputs in (("single map", single), ("pyramid", pyramid)):
        cases = noisy_draws(outputs)
        calls: dict[str, Sequence[Callable[[], Any]]] = {
            "nms_many": [partial(proposal.nms_many, *case) for case in cases],
            "64 calls of nms": [partial(one_by_one, case) for case in cases],
        }
        if peer:
            calls[f"{peer}, one call"] = [openvino_draws(case) for case in cases]
        expected = [np.concatenate(one_by_one(case)) for case in cases]
        for name, each in calls.items():
            for call, kept in zip(each, expected, strict=True):
                found = np.hstack(call())
                if not np.array_equal(found[found >= 0], kept):
                    raise click.ClickException(
                        f"{name} and proposal.nms keep different boxes on the {workload}"
                    )
        for name, time in milliseconds(calls, seconds).items():
            times.setdefault(name, {})[workload] = time
    return times


def _race_layers(
    single: list[RpnOutput], pyramid: list[RpnOutput], peer: str | None, seconds: float
) -> Times:
    times: Times = {name: {} for name in ("frcnn", peer) if name}
    for workload, outputs, config in [
        ("single map, 12000 / 2000", single, proposal.ProposalConfig(12000, 2000)),
        ("pyramid, 2000 a level / 1000", pyramid, proposal.ProposalConfig(2000, 1000)),
    ]:
        outputs = [without_ties(rpn) for rpn in outputs]
        ours = [partial(proposal.propose, *rpn[:4], config, rpn.level_sizes) for rpn in outputs]
        calls: dict[str, Sequence[Callable[[], Any]]] = {"frcnn": ours}
        if peer:
            calls[peer] = theirs = [torchvision_layer(rpn, config) for rpn in outputs]
            # Its exp differs in the last bit, so a few borderline boxes may differ.
            for our, their in zip(ours, theirs, strict=True):
                if np.mean(iou(our().boxes, their().numpy()).max(axis=1) > 0.999) < 0.99:
                    raise click.ClickException(f"{peer} proposes different boxes on the {workload}")
        for name, time in milliseconds(calls, seconds).items():
            times[name][workload] = time
    return times


def _table(title: str, times: Times) -> str:
    ours = next(iter(times.values()))
    rows = [
        [
            name,
            *(
                f"{_short(ms)}" + ("" if row is ours else f" ({_short(ms / ours[w], 2)}x)")
                for w, ms in row.items()
            ),
        ]
        for name, row in times.items()
    ]
    return markdown_table([f"{title} (ms)", *ours], rows) + "\n"


def _short(value: float, digits: int = 3) -> str:
    return f"{value:.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}"


def _draw(times: Times, path: Path) -> None:
    from matplotlib.figure import Figure

    workloads = list(next(iter(times.values())))
    figure = Figure(figsize=(10, 1.2 + 0.3 * len(times)), layout="constrained")
    colours = ["tab:blue" if name.startswith("frcnn") else "tab:gray" for name in times]
    panels = figure.subplots(1, len(workloads), sharex=True, sharey=True)
    for axes, workload in zip(panels, workloads, strict=True):
        values = [row[workload] for row in times.values()]
        axes.scatter(values, list(times), color=colours)
        for row, value in enumerate(values):
            axes.annotate(_short(value), (value, row), (6, 0), textcoords="offset points", va="center")
        axes.set(title=workload, xscale="log", xlabel="milliseconds")
        axes.margins(0.25, 0.1)
    panels[0].invert_yaxis()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)

"""A study's tables and plots."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from frcnn.ablation.comparisons import Comparison, compare
from frcnn.ablation.curves import training_figure
from frcnn.ablation.latex import latex_table
from frcnn.ablation.links import as_written
from frcnn.ablation.plots import effects_figure, save_figure, secondary_figure
from frcnn.ablation.results import Result, scores_by_seed
from frcnn.ablation.statistics import MIN_SEEDS, POWER
from frcnn.ablation.study import Study
from frcnn.disk.files import write_text
from frcnn.display.tables import table

_FIGURES = {"effects": "The primary metric", "secondary": "Secondary metrics", "training": "Over training"}
REPORT_FILES = (
    *("report.md", "results.csv", "effects.csv", "table.tex"),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
)


class Report(NamedTuple):
    text: str
    comparisons: list[Comparison]


def write_report(study: Study, results: Sequence[Result], pooled: Sequence[str], out: Path) -> Report:
    """Write REPORT_FILES. `pooled` names the code of which the runs had several versions."""
    write_rows([result.row() for result in results], out / "results.csv")
    comparisons = compare(study, results, out)
    write_rows([comparison.row() for comparison in comparisons], out / "effects.csv")
    write_text(out / "table.tex", latex_table(study, results, comparisons))
    figures = {
        "effects": effects_figure(study, results, comparisons),
        "secondary": secondary_figure(study, comparisons),
        "training": training_figure(study, out),
    }
    links = ""
    for name, figure in figures.items():
        for path in (out / f"{name}.png", out / f"{name}.pdf"):
            path.unlink(missing_ok=True)
            if figure:
                save_figure(figure, path)
        links += f"\n![{_FIGURES[name]}]({name}.png)\n" * bool(figure)
    text = _markdown(study, results, comparisons, pooled)
    write_text(out / "report.md", text + links)
    return Report(text, comparisons)


def write_rows(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """Every name in them begins with a letter or a digit, so no spreadsheet takes one for a formula."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def _markdown(
    study: Study, results: Sequence[Result], comparisons: Sequence[Comparison], pooled: Sequence[str]
) -> str:
    incomplete = sum(result.status == "incomplete" for result in results)
    paragraphs = [f"# Study {_code(study.name)}"]
    if incomplete:
        paragraphs += [f"**{incomplete} of {len(results)} runs have not ended, so this is provisional.**"]
    if pooled:
        paragraphs += ["**Several versions of the code are pooled:**", _listed(map(_code, pooled))]
    paragraphs += _primary(study, [each for each in comparisons if each.kind != "secondary"])
    paragraphs += _secondary([each for each in comparisons if each.kind == "secondary"])
    paragraphs += _arms(study, results)
    if evaluations := study.trials[0].evaluations:
        described = [
            _described(
                each.name,
                {"split": each.split, "checkpoint": each.checkpoint} | each.changes | as_written(each.links),
            )
            for each in evaluations
        ]
        paragraphs += ["## Further evaluations", _listed(described)]
    return "\n\n".join(paragraphs) + "\n"


def _primary(study: Study, comparisons: Sequence[Comparison]) -> list[str]:
    metric = study.metrics[0]
    titles = ["Arm", "Comparison", *_EFFECT_TITLES, "Smallest detectable", "Verdict"]
    rows = [
        [_cell(each.arm), each.kind, *_effect(each), _number(each.effect.detectable, ".4f"), each.verdict]
        for each in comparisons
    ]
    method = (
        "Runs are paired by seed. An interval allows for the luck of what it covers: the seeds, and the "
        "choice of the scored images. Those of planned comparisons are corrected to hold together; "
        "exploratory ones are not, and only suggest what to test next. The smallest detectable effect is "
        f"the one that a study like this would show {POWER:.0%} of the time. "
        f"A verdict needs at least {MIN_SEEDS} seeds, with all their runs ended. "
    )
    if study.margin:
        method += f"An arm is equivalent if its whole interval lies within ±{study.margin:g}. "
    method += "Lower is better. " * metric.lower_is_better + f"A diverged run counts as {metric.worst:g}."
    return [f"## {_code(metric.name)} against {_code(study.baseline)}", table(titles, rows, "pipe"), method]


def _secondary(comparisons: Sequence[Comparison]) -> list[str]:
    rows = [[_cell(each.metric.name), _cell(each.arm), *_effect(each)] for each in comparisons]
    caveat = (
        "These intervals are not corrected, and carry no verdict: among many, some leave out 0 by chance."
    )
    titles = ["Metric", "Arm", *_EFFECT_TITLES]
    return ["## Secondary metrics", table(titles, rows, "pipe"), caveat] if rows else []


def _arms(study: Study, results: Sequence[Result]) -> list[str]:
    rows = []
    for arm in study.arms:
        runs = [result for result in results if result.trial.arm == arm]
        finished = [run for run in runs if run.status == "finished"]
        scores = [
            _spread(list(scores_by_seed(runs, arm, metric).values()), ".4f") for metric in study.metrics
        ]
        clipped = _spread([run.clipped_steps for run in finished if run.clipped_steps is not None], ".2f")
        times = _spread([1000 * run.step_seconds for run in finished if run.step_seconds], ".0f")
        diverged = sum(run.status == "diverged" for run in runs)
        rows.append([_cell(arm), len(finished), diverged, *scores, clipped, times])
    metrics = [_cell(metric.name) for metric in study.metrics]
    return [
        "## Arms",
        table(["Arm", "Finished", "Diverged", *metrics, "Clipped", "Step, ms"], rows, "pipe"),
        "Each is the mean ± the standard deviation over seeds. "
        "Clipped is the share of steps on which `train.clip_norm` acted. "
        "Step times leave out runs that shared the machine.",
        _listed(_described(arm, changes) for arm, changes in study.arms.items()),
    ]


_EFFECT_TITLES = ("Pairs", "Difference", "95% interval", "Covers")


def _effect(comparison: Comparison) -> list[object]:
    effect = comparison.effect
    start = [len(effect.differences), _number(effect.mean, "+.4f")]
    if math.isnan(effect.low):
        return [*start, "-", "-"]
    covers = "seeds only" if math.isnan(effect.image_error) else "seeds, images"
    return [*start, f"{effect.low:+.4f} to {effect.high:+.4f}", covers]


def _described(name: str, settings: dict[str, Any]) -> str:
    return f"{_code(name)}: {_code(json.dumps(settings, ensure_ascii=False, default=str))}"


def _listed(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _code(text: str) -> str:
    """Markdown that shows `text` as it is."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * (len(fence) > 1)
    return f"{fence}{gap}{' '.join(text.splitlines())}{gap}{fence}"


def _cell(text: str) -> str:
    return _code(text).replace("|", r"\|")


def _number(value: float, form: str) -> str:
    return "-" if math.isnan(value) else format(value, form)


def _spread(values: list[float], form: str) -> str:
    if len(values) < 2:
        return format(values[0], form) if values else "-"
    return f"{np.mean(values):{form}} ± {np.std(values, ddof=1):{form}}"

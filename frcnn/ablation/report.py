"""A study's tables and plots."""

import csv
import hashlib
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.ablation.comparisons import Comparison
from frcnn.ablation.curves import training_figure
from frcnn.ablation.latex import latex_table
from frcnn.ablation.links import as_written
from frcnn.ablation.memo import Memo
from frcnn.ablation.plots import effects_figure, save_figure, secondary_figure
from frcnn.ablation.results import Result, cost_columns, scores_by_seed
from frcnn.ablation.statistics import ALPHA, MIN_SEEDS, POWER, share_of_look
from frcnn.ablation.study import Study
from frcnn.ablation.trials import Trial
from frcnn.disk.files import write_text
from frcnn.display.markdown import cell, code, embedded, listed
from frcnn.display.tables import table

_FIGURES = {"effects": "The primary metric", "secondary": "Secondary metrics", "training": "Over training"}
REPORT_FILES = (
    *("report.md", "results.csv", "effects.csv", "table.tex"),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
)


def write_report(
    study: Study,
    results: Sequence[Result],
    comparisons: Sequence[Comparison],
    pooled: Sequence[str],
    out: Path,
    memo: Memo,
) -> str:
    """Write REPORT_FILES. `pooled` names the code, and the machines, of which the runs had several."""
    write_rows([result.row() for result in results], out / "results.csv")
    write_rows([comparison.row() for comparison in comparisons], out / "effects.csv")
    write_text(out / "table.tex", latex_table(study, results, comparisons))
    text = _markdown(study, results, comparisons, pooled)
    # Drawing takes longer than all the rest, once the memo has the runs.
    shown = text, [each.row() for each in comparisons], [(each.row(), each.log.curves) for each in results]
    digest = hashlib.sha256(repr(shown).encode()).hexdigest()
    files = [out / f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")]
    if memo.get("figures", files, lambda: None) != digest:
        _draw(study, results, comparisons, out)
        memo.put("figures", files, digest)
    links = [f"\n![{title}]({path.name})\n" for title, path in _drawn(out).items()]
    write_text(out / "report.md", text + "".join(links))
    return text


def with_its_figures(text: str, out: Path) -> str:
    """What `write_report` returned, as a notebook shows it."""
    return "\n\n".join([text, *(embedded(title, path) for title, path in _drawn(out).items())])


def _drawn(out: Path) -> dict[str, Path]:
    paths = {title: out / f"{name}.png" for name, title in _FIGURES.items()}
    return {title: path for title, path in paths.items() if path.exists()}


def _draw(study: Study, results: Sequence[Result], comparisons: Sequence[Comparison], out: Path) -> None:
    figures = {
        "effects": effects_figure(study, results, comparisons),
        "secondary": secondary_figure(study, comparisons),
        "training": training_figure(study, results),
    }
    for name, figure in figures.items():
        for path in (out / f"{name}.png", out / f"{name}.pdf"):
            path.unlink(missing_ok=True)
            if figure:
                save_figure(figure, path)


def write_rows(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """Every name in them begins with a letter or a digit, so no spreadsheet takes one for a formula."""
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def _markdown(
    study: Study, results: Sequence[Result], comparisons: Sequence[Comparison], pooled: Sequence[str]
) -> str:
    incomplete = sum(result.status == "incomplete" for result in results)
    paragraphs = [f"# Study {code(study.name)}"]
    if incomplete:
        paragraphs += [f"**{incomplete} of {len(results)} runs have not ended, so this is provisional.**"]
    if pooled:
        paragraphs += [
            "**Several versions of the code, or kinds of machine, are pooled:**",
            listed(map(code, pooled)),
        ]
    if without := {each.trial.arm: each.not_applied for each in results if each.not_applied}:
        paragraphs += [
            "**These arms' heads hand on more than logits and deltas, and so did without settings that the "
            "other arms may gain from.** Turn those off in the study's `settings` to compare like with like.",
            listed(f"{code(arm)}: {', '.join(map(code, keys))}" for arm, keys in without.items()),
        ]
    if starts := {each.arm: each.config.train.init_from for each in study.trials if _starts_trained(each)}:
        paragraphs += [
            "**These arms began from trained weights,** so the verdicts are about fine-tuning those. They "
            "favour the method that they learnt by: to compare methods, `study_cpu` begins from none.",
            listed(f"{code(arm)}: {code(Path(str(run)).name)}" for arm, run in starts.items()),
        ]
    if study.asked_again:
        paragraphs += [
            "**These arms' questions were changed after their first verdict, and so are exploratory.** "
            "At first they were:",
            listed(_described(arm, first._asdict()) for arm, first in study.asked_again.items()),
        ]
    paragraphs += _primary(study, [each for each in comparisons if each.kind != "secondary"])
    paragraphs += _without_near_copies(study, results)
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
        paragraphs += ["## Further evaluations", listed(described)]
    return "\n\n".join(paragraphs) + "\n"


def _starts_trained(trial: Trial) -> bool:
    """From a run outside the study. Another arm's is part of the design."""
    return trial.config.train.init_from is not None and "train.init_from" not in trial.links


def _primary(study: Study, comparisons: Sequence[Comparison]) -> list[str]:
    metric = study.metrics[0]
    titles = ["Arm", "Comparison", *_EFFECT_TITLES, "Joint interval", "Smallest detectable", "Verdict"]
    rows = [
        [
            *(cell(each.arm), each.kind, *_effect(each)),
            _interval(each.effect.joint_low, each.effect.joint_high),
            _number(each.effect.detectable, ".4f"),
            each.verdict,
        ]
        for each in comparisons
    ]
    method = (
        "Runs are paired by seed. An interval allows for the luck of what it covers: the seeds, and the "
        "choice of the scored images. The joint intervals hold together at 95% over all the arms, and give "
        "the verdicts. An exploratory comparison's own interval is not corrected, and only suggests what to "
        "test next. The smallest detectable effect is the one that would get a verdict "
        f"{POWER:.0%} of the time. A verdict needs at least {MIN_SEEDS} seeds, with all their runs ended. "
    )
    if study.look:
        method += (
            f"**This study has given verdicts on other seeds before, so these joint intervals hold at "
            f"{1 - ALPHA * share_of_look(study.look):.2%}.** Otherwise added seeds would find one by chance. "
        )
    if study.margin:
        method += f"An arm is equivalent if its joint interval lies within ±{study.margin:g}. "
    if metric.lower_is_better:
        method += "Lower is better. "
    elif metric.own:
        method += "Higher is better, since the function does not have `lower_is_better = True`. "
    method += (
        "A diverged run has no score."
        if metric.worst is None
        else f"A diverged run counts as {metric.worst:g}."
    )
    return [f"## {code(metric.name)} against {code(study.baseline)}", table(titles, rows, "pipe"), method]


def _without_near_copies(study: Study, results: Sequence[Result]) -> list[str]:
    """Each arm's primary metric on all the scored images, and on those with no near copy in training."""
    metric, rows = study.metrics[0], []
    for arm in study.arms:
        runs = [each for each in results if each.trial.arm == arm and each.without_near_copies is not None]
        if runs:
            columns = (
                [each.scores[metric] or 0.0 for each in runs],
                [each.without_near_copies or 0.0 for each in runs],
            )
            rows.append([cell(arm), *(_spread(column, ".4f") for column in columns)])
    titles = ["Arm", cell(metric.name), "Without near copies"]
    return ["Some scored images have a near copy in training:", table(titles, rows, "pipe")] if rows else []


def _secondary(comparisons: Sequence[Comparison]) -> list[str]:
    rows = [[cell(each.metric.name), cell(each.arm), *_effect(each)] for each in comparisons]
    caveat = (
        "These intervals are not corrected, and carry no verdict: among many, some leave out 0 by chance."
    )
    titles = ["Metric", "Arm", *_EFFECT_TITLES]
    return ["## Secondary metrics", table(titles, rows, "pipe"), caveat] if rows else []


def _arms(study: Study, results: Sequence[Result]) -> list[str]:
    rows, (cost_titles, costs) = [], cost_columns(study, results)
    for arm in study.arms:
        runs = [result for result in results if result.trial.arm == arm]
        finished = [run for run in runs if run.status == "finished"]
        scores = [
            _spread(list(scores_by_seed(runs, arm, metric).values()), ".4f") for metric in study.metrics
        ]
        clipped = _spread(
            [run.log.clipped_steps for run in finished if run.log.clipped_steps is not None], ".2f"
        )
        norms = _spread([run.log.gradient_norm for run in finished if run.log.gradient_norm], ".3g")
        times = _spread([1000 * run.step_seconds for run in finished if run.step_seconds], ".0f")
        diverged = sum(run.status == "diverged" for run in runs)
        rows.append([cell(arm), len(finished), diverged, *scores, norms, clipped, times, *costs.get(arm, ())])
    metrics = [cell(metric.name) for metric in study.metrics]
    return [
        "## Arms",
        table(
            ["Arm", "Finished", "Diverged", *metrics, "Gradient norm", "Clipped", "Step, ms", *cost_titles],
            rows,
            "pipe",
        ),
        "Each is the mean ± the standard deviation over seeds. "
        "The gradient's norm is that at the weights, before any clipping, in the median over a run. "
        "Clipped is the share of steps on which `train.clip_norm` acted. "
        "Step times leave out runs under `--jobs` above 1, but not those beside other work.",
        listed(_described(arm, changes) for arm, changes in study.arms.items()),
    ]


_EFFECT_TITLES = ("Pairs", "Difference", "95% interval", "Covers")


def _effect(comparison: Comparison) -> list[object]:
    effect = comparison.effect
    start = [len(effect.differences), _number(effect.mean, "+.4f")]
    if math.isnan(effect.low):
        return [*start, "-", "-"]
    covers = "seeds only" if math.isnan(effect.image_error) else "seeds, images"
    return [*start, _interval(effect.low, effect.high), covers]


def _interval(low: float, high: float) -> str:
    return "-" if math.isnan(low) else f"{low:+.4f} to {high:+.4f}"


def _described(name: str, settings: dict[str, Any]) -> str:
    return f"{code(name)}: {code(json.dumps(settings, ensure_ascii=False, default=str))}"


def _number(value: float, form: str) -> str:
    return "-" if math.isnan(value) else format(value, form)


def _spread(values: list[float], form: str) -> str:
    if len(values) < 2:
        return format(values[0], form) if values else "-"
    return f"{np.mean(values):{form}} ± {np.std(values, ddof=1):{form}}"

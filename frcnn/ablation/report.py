"""results.csv, report.md and the plots."""

import csv
import io
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from frcnn.ablation.plots import plot_effects, plot_training
from frcnn.ablation.results import SCORES, Result, read_result, scores_by_seed
from frcnn.ablation.statistics import POWER, Effect, paired_effect
from frcnn.ablation.study import Study
from frcnn.files import write_text


def write_report(study: Study, out: Path) -> str:
    """From whatever runs `out` holds so far. Returns the report's text."""
    results = [read_result(trial, out) for trial in study.trials]
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows([Result._fields, *results])
    write_text(out / "results.csv", table.getvalue())
    effects = effects_on_ap(study, results)
    plot_effects(study, effects, out / "effects.png")
    plot_training(study, out, out / "training.png")
    text = _markdown(study, results, effects)
    write_text(
        out / "report.md", f"{text}\n![Paired differences](effects.png)\n\n![Over training](training.png)\n"
    )
    return text


def effects_on_ap(study: Study, results: list[Result]) -> dict[str, Effect]:
    baseline, *others = study.arms
    ap = {arm: scores_by_seed(results, arm, "AP") for arm in study.arms}
    return {
        arm: paired_effect(ap[arm], ap[baseline], len(study.planned) if arm in study.planned else 1)
        for arm in others
    }


def _markdown(study: Study, results: list[Result], effects: dict[str, Effect]) -> str:
    comparisons = [
        [
            f"`{arm}`",
            "planned" if arm in study.planned else "exploratory",
            len(effect.differences),
            _number(effect.mean, "+.4f"),
            f"{_number(effect.low, '+.4f')} to {_number(effect.high, '+.4f')}",
            _number(effect.detectable, ".4f"),
            effect.verdict,
        ]
        for arm, effect in effects.items()
    ]
    summaries = []
    for arm in study.arms:
        runs = [result for result in results if result.arm == arm]
        counts = [sum(run.status == status for run in runs) for status in ("finished", "diverged")]
        scores = [_spread(list(scores_by_seed(results, arm, score).values()), ".4f") for score in SCORES]
        times = [1000 * run.step_seconds for run in runs if run.step_seconds and run.status == "finished"]
        clipped = [
            run.clipped_steps for run in runs if run.clipped_steps is not None and run.status == "finished"
        ]
        summaries.append([f"`{arm}`", *counts, *scores, _spread(clipped, ".2f"), _spread(times, ".0f")])
    incomplete = sum(result.status == "incomplete" for result in results)
    paragraphs = [
        f"# Study `{study.name}`",
        f"**{incomplete} of {len(results)} runs have not ended, so this is provisional.**"
        if incomplete
        else "",
        f"## AP against `{next(iter(study.arms))}`",
        _table(
            ["Arm", "Comparison", "Pairs", "Difference", "95% interval", "Smallest detectable", "Verdict"],
            comparisons,
        ),
        "Intervals are paired by seed. Those of planned comparisons are "
        "corrected to hold together; exploratory ones are not, and only suggest what to test next. "
        f"The smallest detectable effect is the one that these seeds would show {POWER:.0%} of the time. "
        "A diverged run counts as 0.",
        "## Arms",
        _table(
            ["Arm", "Finished", "Diverged", "AP", "AP50", "AP75", "Recall in 100", "Clipped", "Step, ms"],
            summaries,
        ),
        "Each is the mean ± the standard deviation over seeds. "
        "Clipped is the share of steps on which `train.clip_norm` acted. "
        "Step times leave out runs that shared the machine.",
        "\n".join(f"- `{arm}`: `` {json.dumps(changes)} ``" for arm, changes in study.arms.items()),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _table(titles: list[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (titles, ["---"] * len(titles), *rows))


def _number(value: float, form: str) -> str:
    return "-" if math.isnan(value) else format(value, form)


def _spread(values: list[float], form: str) -> str:
    if len(values) < 2:
        return format(values[0], form) if values else "-"
    return f"{np.mean(values):{form}} ± {np.std(values, ddof=1):{form}}"

"""The comparisons as a LaTeX table that needs no package."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from frcnn.ablation.comparisons import Comparison
from frcnn.ablation.metrics import Metric
from frcnn.ablation.results import Result, cost_columns, scores_by_seed
from frcnn.ablation.study import Study
from frcnn.display.tables import table

_SPECIAL = (
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*-`'"}  # or they would join the sign before them
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"}
)
# The combining accents that LaTeX's default fonts can set, and the command of each.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def latex_table(study: Study, results: Sequence[Result], comparisons: Sequence[Comparison]) -> str:
    """A row for each arm, and a column for each metric, with the primary one's difference and verdict."""
    primary, *others = study.metrics
    effects = {each.arm: each for each in comparisons if each.metric == primary}
    cost_titles, costs = cost_columns(study, results)
    rows = []
    for arm in study.arms:
        scores = [list(scores_by_seed(results, arm, metric).values()) for metric in study.metrics]
        first, *rest = map(_spread, scores, study.metrics)
        name = escape(study.labels.get(arm, arm))
        runs = [each for each in results if each.trial.arm == arm and each.status != "incomplete"]
        if any(each.not_applied for each in runs):
            name += r"$^\ddagger$"
        diverged = sum(each.status == "diverged" for each in runs)
        seeds = f"{len(runs)} ({diverged} diverged)" if diverged else len(runs)
        rows.append([name, seeds, first, *_effect(effects.get(arm)), *rest, *costs[arm]])
    first, *rest = (escape(study.labels.get(metric.name, metric.name)) for metric in (primary, *others))
    titles = ["", "Seeds", first, r"$\Delta$ [95\% interval]", "Verdict", *rest, *cost_titles]
    notes = [
        f"The study {escape(study.name)}",
        "Each score is the mean and the standard deviation over seeds. Built-in metrics are in points.",
        "The intervals hold together over all the arms. A dagger marks an exploratory comparison.",
    ]
    if without := sorted({key for each in results for key in each.not_applied}):
        notes.append(f"A double dagger marks an arm that did without {escape(', '.join(without))}.")
    return "".join(f"% {note}\n" for note in notes) + f"{table(titles, rows, 'latex_raw')}\n"


def _effect(comparison: Comparison | None) -> list[str]:
    """The difference from the baseline with its joint interval, and the verdict."""
    if comparison is None or math.isnan(comparison.effect.mean):
        return ["", ""]
    effect, metric = comparison.effect, comparison.metric
    mean, low, high = (_number(x, metric, "+") for x in (effect.mean, effect.joint_low, effect.joint_high))
    difference = f"${mean}$" if math.isnan(effect.joint_low) else f"${mean}$ $[{low}, {high}]$"
    dagger = r"$^\dagger$" if comparison.kind == "exploratory" else ""
    return [difference, f"{comparison.verdict or ''}{dagger}"]


def escape(text: str) -> str:
    """ASCII that any engine sets as `text`. A letter that the default fonts lack is given by its number."""
    return "".join(map(_escaped, unicodedata.normalize("NFC", text)))


def _escaped(letter: str) -> str:
    if letter in _SPECIAL or " " <= letter <= "~":
        return _SPECIAL.get(letter, letter)
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return f"{{[}}U+{ord(letter):04X}{{]}}"


def _spread(scores: list[float], metric: Metric) -> str:
    if len(scores) < 2:
        return f"${_number(scores[0], metric)}$" if scores else ""
    mean, deviation = (_number(float(x), metric) for x in (np.mean(scores), np.std(scores, ddof=1)))
    return f"${mean} \\pm {deviation}$"


def _number(value: float, metric: Metric, sign: str = "") -> str:
    return f"{value:{sign}.3f}" if metric.own else f"{100 * value:{sign}.1f}"

"""The comparisons as a LaTeX table that needs no package."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from frcnn.ablation.comparisons import Comparison
from frcnn.ablation.results import Result, scores_by_seed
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
    """A block of rows for each metric, which begins with the baseline."""
    effects, rows = {(each.arm, each.metric): each for each in comparisons}, []
    for metric in study.metrics:
        for arm in study.arms:
            scores = list(scores_by_seed(results, arm, metric).values())
            row = [escape(metric.name) * (arm == study.baseline), escape(arm), len(scores), _spread(scores)]
            if comparison := effects.get((arm, metric)):
                _, mean, low, high, *_ = effect = comparison.effect
                if comparison.verdict:  # the interval on which that rests
                    low, high = effect.joint_low, effect.joint_high
                interval = "" if math.isnan(low) else f"$[{low:+.3f}, {high:+.3f}]$"
                said = comparison.verdict or ""
                if comparison.kind == "exploratory":
                    said += " (exploratory)"
                row += ["" if math.isnan(mean) else f"${mean:+.3f}$", interval, said]
            rows.append(row + [""] * (7 - len(row)))
    titles = ["Metric", "Arm", "Seeds", r"Mean $\pm$ s.d.", "Difference", r"95\% interval", "Verdict"]
    return f"% The study {escape(study.name)}\n{table(titles, rows, 'latex_raw')}\n"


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


def _spread(scores: list[float]) -> str:
    if len(scores) < 2:
        return f"${scores[0]:.3f}$" if scores else ""
    return f"${np.mean(scores):.3f} \\pm {np.std(scores, ddof=1):.3f}$"

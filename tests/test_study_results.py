"""The recorded studies: the reports follow from the runs' scores, and the prose quotes the reports."""

import csv
import re
from pathlib import Path

import pytest
from scipy import stats

from frcnn.ablation.study import load_study

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results"
STUDIES = ["bccd_gradient", "person_gradient", "bccd_controls", "bccd_no_box_loss", "demo_gradient"]


def runs_of(name):
    return list(csv.DictReader((RESULTS / name / "results.csv").read_text(encoding="utf-8").splitlines()))


def effects_of(name):
    """Each arm's (difference, low, high), by SciPy alone."""
    study, runs = load_study(name, {}), runs_of(name)
    baseline, *others = study.arms
    ap = {arm: [float(run["AP"] or 0) for run in runs if run["arm"] == arm] for arm in study.arms}
    effects = {}
    for arm in others:
        level = 1 - 0.05 / (len(study.planned) if arm in study.planned else 1)
        low, high = stats.ttest_rel(ap[arm], ap[baseline]).confidence_interval(level)
        effects[arm] = (low + high) / 2, low, high
    return effects


@pytest.mark.parametrize("name", STUDIES)
def test_every_run_of_the_study_file_is_recorded(name):
    runs, trials = runs_of(name), load_study(name, {}).trials
    assert [(run["arm"], int(run["seed"])) for run in runs] == [(trial.arm, trial.seed) for trial in trials]
    for run, trial in zip(runs, trials, strict=True):
        assert run["status"] == "diverged" or int(run["steps"]) == trial.config.train.steps
        assert run["status"] != "incomplete"


@pytest.mark.parametrize("name", STUDIES)
def test_the_report_follows_from_the_scores(name):
    report = (RESULTS / name / "report.md").read_text(encoding="utf-8")
    for arm, (mean, low, high) in effects_of(name).items():
        row = next(line for line in report.splitlines() if line.startswith(f"| `{arm}` |"))
        assert f"| {mean:+.4f} | {low:+.4f} to {high:+.4f} |" in row


@pytest.mark.parametrize("page", ["README.md", "experiments/results/README.md"])
def test_quoted_intervals_are_the_recorded_ones(page):
    recorded = {
        f"{mean:+.3f} ({low:+.3f} to {high:+.3f})"
        for name in STUDIES
        for mean, low, high in effects_of(name).values()
    }
    quoted = re.findall(r"[+-][\d.]+ \([+-][\d.]+ to [+-][\d.]+\)", (ROOT / page).read_text(encoding="utf-8"))
    assert quoted and set(quoted) <= recorded

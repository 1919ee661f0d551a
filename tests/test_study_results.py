"""The recorded studies: the reports follow from the runs' scores, and the prose quotes the reports."""

import csv
import re
from functools import cache
from pathlib import Path

import pytest
from scipy import stats

from frcnn.ablation.study import load_study

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results"
STUDIES = ["bccd_gradient", "person_gradient", "bccd_controls", "bccd_no_box_loss", "demo_gradient"]


def runs_of(name):
    return list(csv.DictReader((RESULTS / name / "results.csv").read_text(encoding="utf-8").splitlines()))


@cache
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


INTERVAL = r"[+-][\d.]+ \([+-][\d.]+ to [+-][\d.]+\)"


def recorded(name, arm):
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*effects_of(name)[arm])


def test_each_quoted_interval_is_that_of_its_own_study_and_arm():
    """Its study is the last one linked, and its arm the first that is named on the way to it."""
    study, checked = None, 0
    for line in (RESULTS / "README.md").read_text(encoding="utf-8").splitlines():
        study = [study, *re.findall(r"\((\w+)/report\.md\)", line)][-1]
        for before, quoted in re.findall(f"(.*?)({INTERVAL})", line):
            arm = next(name for name in re.findall(r"`([^`]+)`", before) if name in effects_of(study))
            assert quoted == recorded(study, arm), line
            checked += 1
    assert checked >= 15


def test_the_readmes_rows_are_those_of_their_studies():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = [
        ("BCCD", "bccd_gradient", "Sampling"),
        ("BCCD", "bccd_gradient", "Sampling and targets"),
        ("COCO sample, `person`", "person_gradient", "Sampling"),
    ]
    for data, name, paths in rows:
        stop = [float(run["AP"]) for run in runs_of(name) if run["arm"] == "stop"]
        effect = recorded(name, paths.lower().replace(" ", "_"))
        assert f"| {data} | {len(stop)} | {sum(stop) / len(stop):.3f} | {paths} | {effect} |" in text
    assert len(re.findall(INTERVAL, text)) == len(rows)

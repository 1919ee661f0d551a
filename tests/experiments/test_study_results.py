"""The recorded studies: the reports follow from the runs' scores, and the prose quotes the reports."""

import csv
import math
import re
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest
from scipy import stats

from frcnn.ablation.study import load_study

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "experiments" / "results"
SEEDS_ONLY = ["bccd_gradient", "person_gradient", "bccd_controls", "bccd_no_box_loss"]
SCORED_IMAGES = {
    "people_cause": 300,
    "people_screen": 300,
    "people_second_round": 300,
    "people_third_round": 300,
    "people_gradient": 700,
    "people_control": 700,
    "people_doubled": 300,
    "classes_carry_over": 700,
    "bccd_carry_over": 72,
}
STUDIES = [*SEEDS_ONLY, *SCORED_IMAGES]


@cache
def study_of(name):
    return load_study(name, {})


def rows_of(name, file="results.csv"):
    return list(csv.DictReader((RESULTS / name / file).read_text(encoding="utf-8").splitlines()))


def scores_of(name, arm):
    metric = study_of(name).metrics[0].name
    return [float(run[metric] or 0) for run in rows_of(name) if run["arm"] == arm]


@cache
def effects_of(name):
    """Each arm's (difference, low, high) by SciPy. Only the images' standard error is taken on trust."""
    study, effects = study_of(name), {}
    for arm in list(study.arms)[1:]:
        level = 1 - 0.05 / (len(study.planned) if arm in study.planned else 1)
        paired = stats.ttest_rel(scores_of(name, arm), scores_of(name, study.baseline))
        low, high = paired.confidence_interval(level)
        mean, half = (low + high) / 2, (high - low) / 2
        if name in SCORED_IMAGES:
            error = next(
                float(row["image_error"]) for row in rows_of(name, "effects.csv") if row["arm"] == arm
            )
            half = math.hypot(half, error * stats.t.interval(level, SCORED_IMAGES[name] - 1)[1])
        effects[arm] = mean, mean - half, mean + half
    return effects


@pytest.mark.parametrize("name", STUDIES)
def test_every_run_of_the_study_file_is_recorded(name):
    runs, trials = rows_of(name), study_of(name).trials
    assert [(run["arm"], int(run["seed"])) for run in runs] == [(trial.arm, trial.seed) for trial in trials]
    for run, trial in zip(runs, trials, strict=True):
        assert run["status"] == "diverged" or int(run["steps"]) == trial.config.train.steps
        assert run["status"] != "incomplete"


@pytest.mark.parametrize("name", STUDIES)
def test_the_report_follows_from_the_scores(name):
    report = re.sub(" +", " ", (RESULTS / name / "report.md").read_text(encoding="utf-8"))
    for arm, (mean, low, high) in effects_of(name).items():
        row = next(line for line in report.splitlines() if line.startswith(f"| `{arm}` |"))
        assert f"| {mean:+.4f} | {low:+.4f} to {high:+.4f} |" in row


INTERVAL = r"[+-][\d.]+ \([+-][\d.]+ to [+-][\d.]+\)"


def table_rows(page):
    """Each row's cells by their columns' titles, with the study whose report was linked last."""
    study = titles = None
    for line in page.read_text(encoding="utf-8").splitlines():
        study = [study, *re.findall(r"(\w+)/report\.md\)", line)][-1]
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        titles = (titles or cells) if cells else None
        if cells and cells is not titles:
            yield study, dict(zip(titles, cells, strict=True))


@pytest.mark.parametrize("page", [ROOT / "README.md", RESULTS / "README.md"], ids=["README", "paper"])
def test_the_headline_is_that_of_the_confirmatory_study(page):
    stop, whole = (fmean(scores_of("people_gradient", arm)) for arm in ("stop", "whole"))
    text = " ".join(page.read_text(encoding="utf-8").split())
    assert f"lowers person AP from {stop:.3f} to {whole:.3f}" in text
    assert f"scores only {effects_of('people_control')['dense_joint'][0]:.3f} " in text


def test_each_quoted_interval_is_that_of_its_own_study_and_arm():
    """A column that is named for a strength holds the arm of that strength."""
    page = RESULTS / "README.md"
    checked = 0
    for study, row in table_rows(page):
        for title, cell in row.items():
            if re.fullmatch(INTERVAL, cell):
                arm = row["Arm"].split("`")[1] + f"_{title}" * title[0].isdigit()
                assert cell == "{:+.3f} ({:+.3f} to {:+.3f})".format(*effects_of(study)[arm]), row
                checked += 1
            elif "`stop`" in title and re.fullmatch(r"[\d.]+", cell):
                stop = scores_of(study, "stop")
                assert (row["Seeds"], cell) == (str(len(stop)), f"{fmean(stop):.3f}"), row
    assert checked == len(re.findall(INTERVAL, page.read_text(encoding="utf-8"))) > 0

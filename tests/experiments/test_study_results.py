"""The recorded studies: the reports follow from the runs' scores, and the prose quotes the reports."""

import csv
import math
import re
import runpy
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest
from click.testing import CliRunner
from scipy import stats

from frcnn.ablation.study import load_study

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "experiments" / "results"
# These have tables alone.
SCORED_IMAGES = {
    "people_cause": 300,
    "people_gradient": 700,
    "people_control": 700,
    "classes_carry_over": 700,
    "bccd_carry_over": 72,
}
# And these have a record: their own, or that of the study whose runs they reuse.
RECORDS = {
    "people_selection_screen": "people_selection_screen",
    "people_scale": "people_scale",
    "people_direction_scaled": "people_scale",
    "people_direction_full": "people_scale",
    "people_selection": "people_scale",
    "people_offsets": "people_offsets",
    "paper_schemes": "paper_schemes",
    "voc_gradient": "voc_gradient",
    "voc_noise": "voc_gradient",
    "voc_control": "voc_gradient",
    "voc_backbone": "voc_backbone",
}
VOC_TRAINING_IMAGES = 2500  # only the studies on VOC give their length in epochs
STUDIES = [*SCORED_IMAGES, *RECORDS]


@cache
def study_of(name):
    return load_study(name, {})


def rows_of(name, file="results.csv"):
    return list(csv.DictReader((RESULTS / name / file).read_text(encoding="utf-8").splitlines()))


def scores_of(name, arm, metric=None):
    metric = metric or study_of(name).metrics[0].name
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
        error = float(effect_of(name, arm)["image_error"])
        half = math.hypot(half, error * stats.t.interval(level, SCORED_IMAGES[name] - 1)[1])
        effects[arm] = mean, mean - half, mean + half
    return effects


def effect_of(name, arm):
    """Its row of effects.csv on the primary metric, which comes first."""
    return next(row for row in rows_of(name, "effects.csv") if row["arm"] == arm)


def interval_of(name, arm):
    if name in SCORED_IMAGES:
        return effects_of(name)[arm]
    mean = fmean(scores_of(name, arm)) - fmean(scores_of(name, study_of(name).baseline))
    return mean, float(effect_of(name, arm)["joint_low"]), float(effect_of(name, arm)["joint_high"])


def gradient_norm_of(name, arm):
    rows = (row for _, row in table_rows(RESULTS / name / "report.md") if "Gradient norm" in row)
    return next(float(row["Gradient norm"].split()[0]) for row in rows if row["Arm"] == f"`{arm}`")


def test_every_report_is_tested_here():
    assert {report.parent.name for report in RESULTS.glob("*/report.md")} == set(STUDIES)


@pytest.mark.parametrize("name", STUDIES)
def test_every_run_of_the_study_file_is_recorded(name):
    runs, trials = rows_of(name), study_of(name).trials
    assert [(run["arm"], int(run["seed"])) for run in runs] == [(trial.arm, trial.seed) for trial in trials]
    for run, trial in zip(runs, trials, strict=True):
        steps = trial.config.train.steps_for(VOC_TRAINING_IMAGES)
        assert run["status"] == "diverged" or int(run["steps"]) == steps
        assert run["status"] != "incomplete"


@pytest.mark.parametrize("name", RECORDS)
def test_the_report_is_what_todays_code_makes_of_the_record(name, tmp_path, monkeypatch):
    monkeypatch.setattr("frcnn.ablation.report._draw", lambda *arguments: None)
    command = runpy.run_path(str(ROOT / "tools/studies/record.py"))["command"]
    arguments = [name, "--record", str(RESULTS / RECORDS[name] / "record"), "--out", str(tmp_path)]
    assert CliRunner().invoke(command, arguments, catch_exceptions=False).exit_code == 0
    for file in ("report.md", "results.csv"):
        published = (RESULTS / name / file).read_text(encoding="utf-8").partition("\n![")[0]
        assert (tmp_path / file).read_text(encoding="utf-8") == published


@pytest.mark.parametrize("name", SCORED_IMAGES)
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
    stop, whole, signs = (fmean(scores_of("voc_gradient", arm)) for arm in ("stop", "whole", "random_sign"))
    text = " ".join(page.read_text(encoding="utf-8").split())
    assert f"lowers AP from {stop:.3f} to {whole:.3f}" in text
    assert f"with random signs does {(stop - signs) / (stop - whole):.0%} of that harm" in text
    stop, whole = (fmean(scores_of("voc_backbone", arm)) for arm in ("stop", "whole"))
    assert f"from {stop:.3f} to {whole:.3f}" in text


def test_each_quoted_interval_is_that_of_its_own_study_and_arm():
    page = RESULTS / "README.md"
    checked = 0
    for study, row in table_rows(page):
        if not row.get("Arm", "").startswith("`"):
            continue
        arm = row["Arm"].split("`")[1]
        scores = scores_of(study, arm)
        known = {"AP": f"{fmean(scores):.3f}", "Seeds": str(len(scores))}
        if "VOC's mAP" in row:
            known["VOC's mAP"] = f"{fmean(scores_of(study, arm, 'VOC_11point')):.3f}"
            known["Gradient norm"] = f"{gradient_norm_of(study, arm):.0f}"
        known["Against"] = f"`{study_of(study).baseline}`"
        if row["Change in AP"]:
            known["Change in AP"] = "{:+.3f} ({:+.3f} to {:+.3f})".format(*interval_of(study, arm))
            known["Smallest detectable"] = f"{float(effect_of(study, arm)['detectable']):.3f}"
            known["Verdict"] = effect_of(study, arm)["verdict"].capitalize()
            checked += 1
        assert row == row | {title: cell for title, cell in known.items() if title in row}
    assert checked == len(re.findall(INTERVAL, page.read_text(encoding="utf-8"))) > 0


def test_the_figures_beside_the_papers_are_those_of_the_runs():
    page, name = RESULTS / "paper_schemes/README.md", "paper_schemes"
    rows = [row for _, row in table_rows(page) if row.get("Against", "").startswith("`")]
    assert len(rows) == len(re.findall(INTERVAL, page.read_text(encoding="utf-8"))) > 0
    for row in rows:
        changed, against = row["Arm or evaluation"].strip("`"), row["Against"].strip("`")
        if changed in study_of(name).planned and against == study_of(name).baseline:
            interval, verdict = interval_of(name, changed), effect_of(name, changed)["verdict"]
        else:
            scores = scores_of(name, changed) or scores_of(name, against, f"{changed}:AP50")
            low, high = stats.ttest_rel(scores, scores_of(name, against)).confidence_interval()
            interval, verdict = ((low + high) / 2, low, high), ""
        assert row["Change in AP50"] == "{:+.3f} ({:+.3f} to {:+.3f})".format(*interval)
        assert row["Verdict"] == verdict.capitalize()

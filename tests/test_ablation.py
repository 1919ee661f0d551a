import csv
import json
import shutil

import numpy as np
import pytest
from scipy import stats

from frcnn.ablation.statistics import paired_effect
from frcnn.ablation.study import load_study
from frcnn.config import to_yaml
from frcnn.runs.checkpoints import read_weights
from frcnn.runs.folder import record_start
from frcnn.runs.log import read_log
from small_runs import frcnn

STUDY = """
recipe: demo
seeds: [0, 1, 2]
baseline: stop
arms:
  up: {gradient.rule: exact}
  stop:
  same: {train: {sampling_stream: 1}}
planned: [up]
"""


def simulated(random, effect, seeds=8):
    """Seeds differ far more than arms do, so only a paired analysis can see the effect."""
    shared = random.normal(0.5, 0.1, seeds)
    return [dict(enumerate(shared + shift + random.normal(0, 0.01 / 2**0.5, seeds))) for shift in (effect, 0)]


def test_the_interval_is_scipys_at_the_corrected_level():
    arm, baseline = simulated(np.random.default_rng(0), 0.01)
    expected = stats.ttest_rel(list(arm.values()), list(baseline.values())).confidence_interval(1 - 0.05 / 3)
    effect = paired_effect(arm | {99: 5.0}, baseline, comparisons=3)
    assert (effect.low, effect.high) == pytest.approx(expected)


def test_false_alarms_and_power_on_simulated_studies():
    random = np.random.default_rng(1)
    nulls = [paired_effect(*simulated(random, 0)) for _ in range(300)]
    assert 0.02 < np.mean([effect.verdict != "no detectable difference" for effect in nulls]) < 0.09
    smallest = np.sqrt(np.mean([effect.detectable**2 for effect in nulls]))
    assert (
        0.72
        < np.mean([paired_effect(*simulated(random, -smallest)).verdict == "worse" for _ in range(300)])
        < 0.88
    )


@pytest.mark.parametrize(
    ("arm", "verdict"),
    [({}, "too few pairs"), ({0: 1}, "too few pairs"), ({0: 0, 1: 0}, "no detectable difference")],
)
def test_degenerate_studies_claim_nothing(arm, verdict):
    assert paired_effect(arm, {0: 0, 1: 0}).verdict == verdict


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A study in the working folder, whose runs have made-up scores."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.yaml").write_text(STUDY)
    scores = {"stop": [0.30, 0.40, 0.50], "up": [0.39, 0.50, 0.61], "same": [0.31, None, 0.49]}
    for trial in load_study("s.yaml", {}).trials:
        folder, ap = trial.folder(tmp_path / "out"), scores[trial.arm][trial.seed]
        record_start(folder, trial.config, [], {"train": "a"}, {})
        metrics = {"AP": ap, "AP50": ap, "AP75": ap, "proposal_recall": {"100": 0.9}}
        (folder / ("metrics.json" if ap else "divergence.npz")).write_text(json.dumps(metrics))
    return tmp_path / "out"


def test_the_report_by_hand(study):
    assert frcnn("ablate", "s.yaml", "--out", study, "--report-only").status == 0
    report = (study / "report.md").read_text(encoding="utf-8")
    # Differences of 0.09, 0.10 and 0.11: a half-width of 4.303 * 0.01 / sqrt(3).
    assert "| `up` | planned | 3 | +0.1000 | +0.0752 to +0.1248 |" in report and "| better |" in report
    assert "| `same` | exploratory | 3 | -0.1333 |" in report and "| no detectable difference |" in report
    assert "| `stop` | 3 | 0 | 0.4000 ± 0.1000 |" in report and "provisional" not in report
    rows = list(csv.DictReader((study / "results.csv").read_text().splitlines()))
    assert len(rows) == 9
    assert [(row["arm"], row["seed"], row["AP"]) for row in rows if row["status"] == "diverged"] == [
        ("same", "1", "")
    ]


def test_step_times_count_only_from_runs_that_were_alone(study):
    for seed, (seconds, clipped) in enumerate([(0.1, 0), (0.3, 1), (9.0, 1)]):
        lines = [
            {"step": step, "seconds": seconds, "gradient_clipped": clipped * (step % 2)} for step in (1, 2)
        ]
        (study / f"runs/up/seed{seed}/log.jsonl").write_text(
            "".join(f"{json.dumps(line)}\n" for line in lines)
        )
    (study / "runs/up/seed2/shared_machine").touch()
    said = frcnn("ablate", "s.yaml", "--out", study, "--report-only").out
    assert "| 0.33 ± 0.29 | 200 ± 141 |" in said  # of the shares 0, 0.5 and 0.5, and of 100 and 300 ms


def test_a_missing_run_makes_the_report_provisional(study):
    shutil.rmtree(study / "runs/up/seed2")
    said = frcnn("ablate", "s.yaml", "--out", study, "--report-only").out
    assert "1 of 9 runs have not ended" in said and "| `up` | planned | 2 | +0.0950 |" in said


def test_runs_of_other_settings_or_data_are_not_pooled(study):
    assert "train.steps was" in frcnn("ablate", "s.yaml", "--out", study, "--set", "train.steps=3").err
    record = study / "runs/up/seed1/run.json"
    record.write_text(record.read_text().replace('"a"', '"b"'))
    assert "cannot be pooled" in frcnn("ablate", "s.yaml", "--out", study).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("baseline: stop", "baseline: base", "base is not one of the arms"),
        ("gradient.rule: exact", "gradient.scale: 2", "arm up: gradient: scale would do nothing"),
        ("gradient.rule", "gradient.rul", "The nearest is gradient.rule"),
        ("sampling_stream", "seed", "train.seed comes from seeds"),
        ("[0, 1, 2]", "[0, 1, 1]", "listed twice in seeds"),
        ("  same:", "  =cmd():", "should match pattern"),
        ("planned:", "planed:", "planed"),
    ],
)
def test_a_bad_study_is_named(tmp_path, old, new, message):
    (tmp_path / "s.yaml").write_text(STUDY.replace(old, new))
    ended = frcnn("ablate", tmp_path / "s.yaml", "--out", tmp_path / "out")
    assert ended.status == 2 and message in ended.err


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("demo_gradient", 9),
        ("bccd_gradient", 36),
        ("bccd_controls", 33),
        ("bccd_no_box_loss", 9),
        ("person_gradient", 10),
        ("coco_gradient", 15),
    ],
)
def test_the_shipped_studies_load_and_no_two_runs_are_alike(name, runs):
    trials = load_study(name, {}).trials
    assert len(trials) == len({to_yaml(trial.config) for trial in trials}) == runs


@pytest.mark.slow
def test_real_runs_are_paired_shard_and_are_not_repeated(scenes, tmp_path):
    (tmp_path / "s.yaml").write_text("""
        recipe: demo
        settings: {train: {steps: 4, optimizer: sgd, warmup_steps: 0}}
        seeds: [3]
        baseline: stop
        arms:
          stop:
          wild: {train.learning_rate: 1e12}
          measure: {gradient: {rule: exact, control: measure}}
    """)
    command = ["ablate", tmp_path / "s.yaml", "--data", scenes, "--out", tmp_path]
    assert "1 of 3 runs have not ended" in frcnn(*command, "--shard", 0, 2, "--jobs", 2).out
    ended = frcnn(*command)
    assert ended.status == 0 and ended.out.count(" to go") == 1
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["finished", "diverged", "finished"]
    runs = {row["arm"]: tmp_path / "runs" / row["arm"] / "seed3" for row in rows}
    np.testing.assert_equal(read_weights(runs["measure"], "last"), read_weights(runs["stop"], "last"))
    assert read_log(runs["wild"])[0]["loss"] == pytest.approx(read_log(runs["stop"])[0]["loss"])

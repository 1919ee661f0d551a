"""Arms that go on from other arms, and studies from Python."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from frcnn import InputError, Run, ablate
from frcnn.ablation import launch
from frcnn.ablation.study import load_study
from frcnn.disk.yaml_files import read_yaml
from frcnn.settings.config import find_yaml
from own_methods import Sizes
from small_runs import LOOK_ALIKES

FORKS = {
    "recipe": "demo",
    "seeds": [0, 1],
    "arms": {
        "fork": {"train.init_from": "arm:trunk"},
        "apart": {},
        "trunk": {},
        "lent": {"proposals.source": "arm:fork"},
    },
}
# In place of a trainer: it notes its turn and its evaluations, and ends as it is told to.
STAND_IN = """
import json, pathlib, sys
run = pathlib.Path(sys.argv[1])
made = json.loads(sys.argv[2])
with (run.parents[2] / "turns").open("a") as file:
    print(run.parent.name, len(made), file=file)
for each in made:
    pathlib.Path(each["out"]).mkdir(parents=True)
    pathlib.Path(each["out"], "evaluation.json").write_text(json.dumps(each))
(run / ("divergence.npz" if run.parent.name == "DIVERGES" else "metrics.json")).touch()
"""


def turns(study, out, monkeypatch, diverges=""):
    monkeypatch.setattr(
        launch, "WORKER", (sys.executable, "-S", "-c", STAND_IN.replace("DIVERGES", diverges))
    )
    ended = list(
        launch.run_trials(
            load_study(study | {"seeds": [0]}, {}, out).trials[::-1], out, launch.Launch.as_here()
        )
    )
    return (out / "turns").read_text().splitlines(), [each.failure for each in ended if each.failure]


def test_an_arm_stands_for_its_run_at_the_same_seed_which_comes_first_and_in_the_same_shard(tmp_path):
    study = load_study(FORKS, {}, tmp_path)
    assert (study.name, study.baseline) == (tmp_path.name, "fork")
    assert [trial.arm for trial in study.trials] == ["trunk", "fork", "apart", "lent"] * 2
    assert study.trials[5].config.train.init_from == str(tmp_path / "runs/trunk/seed1")
    assert study.trials[3].config.proposals.source == str(tmp_path / "runs/fork/seed0")
    assert [study.shard(index, 3) for index in range(3)] == [study.trials[:4], study.trials[4:], []]


@pytest.mark.parametrize(
    ("trunk", "message"),
    [
        ({"train.init_from": "arm:lent"}, "wait for one another"),
        ({"train.init_from": "arm:root"}, "root is not one of"),
    ],
)
def test_a_link_that_leads_nowhere_is_refused(trunk, message):
    with pytest.raises(InputError, match=message):
        load_study(FORKS | {"arms": FORKS["arms"] | {"trunk": trunk}}, {})


def test_runs_wait_for_those_that_they_need_and_so_do_evaluations(tmp_path, monkeypatch):
    study = FORKS | {"evaluations": {"borrowed": {"proposals.source": "arm:fork"}}}
    expected = ["apart 0", "trunk 0", "fork 1", "lent 1", "apart 1", "trunk 1"]
    assert turns(study, tmp_path, monkeypatch) == (expected, [])


def test_what_needs_a_diverged_run_fails_and_says_so(tmp_path, monkeypatch):
    done, failures = turns(FORKS, tmp_path, monkeypatch, diverges="trunk")
    assert done == ["apart 0", "trunk 0"] and len(failures) == 2
    assert failures[1].endswith("trunk/seed0, which is diverged")


def test_a_dict_may_hold_classes():
    study = load_study({"recipe": "demo", "seeds": [0], "grid": {"method.name": [None, Sizes]}}, {})
    assert list(study.arms) == ["name=null", "name=own_methods+Sizes"]
    assert study.trials[1].config.method.name == "own_methods:Sizes"


@pytest.mark.slow
def test_the_papers_schemes_run_in_order_and_their_folder_can_move(scenes, tmp_path):
    shipped = read_yaml(find_yaml("paper_schemes", Path(), "studies"))
    study = {key: shipped[key] for key in ("arms", "evaluations")} | {"recipe": "demo", "seeds": [0]}
    del (
        study["arms"]["approximate_joint"],
        study["arms"]["non_approximate_joint"],
        study["evaluations"]["from100"],
    )
    study["evaluations"]["no_nms"]["test"]["post_nms_top_n"] = 300
    settings = LOOK_ALIKES | {"train.steps": 3, "data.val_limit": 3}
    first = ablate(study, out=tmp_path / "out", data=scenes, settings=settings, jobs=2)["runs"]
    assert {row["status"] for row in first} == {"finished"}
    runs = [Run(tmp_path / f"out/runs/{arm}/seed0") for arm in study["arms"]]
    assert runs[1].metrics()["proposal_AR"] == runs[0].metrics()["proposal_AR"]
    weights = [run.checkpoints.weights() for run in runs]
    moved = [
        {name.partition(".")[0] for name in before if not np.array_equal(before[name], after[name])}
        for before, after in (weights[1:3], weights[2:4])
    ]
    assert moved == [{"rpn"}, {"head"}]
    shutil.move(tmp_path / "out", tmp_path / "moved")
    assert ablate(study, out=tmp_path / "moved", data=scenes, settings=settings)["runs"] == first

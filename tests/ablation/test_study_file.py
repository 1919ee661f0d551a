"""A study file, to its arms, runs and metrics."""

import pytest

from frcnn import InputError
from frcnn.ablation.study import load_study
from small_runs import LOOK_ALIKES, frcnn, set_flags
from study_folders import STUDY


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "s.yaml").write_text(f"recipe: demo\nseeds: [4, 5]\n{text}")
        return load_study(str(tmp_path / "s.yaml"), {})

    return load


def test_a_grid_adds_an_arm_for_each_combination(load):
    study = load(
        "arms: {stop: }\nplanned: [grid]\n"
        "grid: {gradient.rule: [exact], gradient.scale: [0.25, -1], "
        "gradient.paths: [[sampling], [sampling, targets]]}"
    )
    assert list(study.arms) == [
        "stop",
        "scale=0.25_paths=sampling",
        "scale=0.25_paths=sampling+targets",
        "scale=-1_paths=sampling",
        "scale=-1_paths=sampling+targets",
    ]
    assert study.planned == tuple(study.arms)[1:]
    last = study.trials[-1].config
    assert (last.gradient.scale, last.gradient.paths, last.train.seed) == (-1, ("sampling", "targets"), 5)


def test_an_arms_own_grid_keeps_its_other_settings(load):
    study = load(
        "baseline: stop_learning_rate=0.02\nplanned: [stop]\narms:\n"
        "  up: {gradient.rule: exact, grid: {gradient.scale: [1, 2]}}\n"
        "  stop: {grid: {train.learning_rate: [0.01, 0.02]}}"
    )
    assert list(study.arms) == [
        "stop_learning_rate=0.02",
        "up_scale=1",
        "up_scale=2",
        "stop_learning_rate=0.01",
    ]
    assert study.arms["up_scale=2"] == {"gradient.rule": "exact", "gradient.scale": 2}
    assert study.planned == ("stop_learning_rate=0.01",)


def test_a_grid_alone_is_a_study_and_any_value_names_one_folder(load):
    study = load(f"grid: {{data.root: [../a/b, 猫, 犬, {'x' * 300}]}}")
    assert study.baseline == "root=..+a+b" and len(study.arms) == 4
    assert all(arm.isascii() and "/" not in arm and len(arm) < 50 for arm in study.arms)


def test_metrics_are_named_by_evaluation_and_by_their_keys(load):
    text = "arms: {a: , b: }\nevaluations: {test: {split: test}, top10: {test: {post_nms_top_n: 10}}}\n"
    study = load(f"{text}metric: 'test:per_class.St. John: a.b.AP50'\nsecondary: [top10:AP, errors.Loc]")
    assert tuple(metric[:2] for metric in study.metrics) == (
        ("test", ("per_class", "St. John: a.b", "AP50")),
        ("top10", ("AP",)),
        (None, ("errors", "Loc")),
    )
    assert study.trials[0].evaluations[1].changes == {"test.post_nms_top_n": 10}
    usual = [metric.name for metric in load(f"{text}metric: test:AP").metrics]
    assert usual == ["test:AP", "test:AP50", "test:AP75", "test:proposal_recall.100", "top10:AP"]


def test_an_enormous_grid_is_refused_before_it_is_crossed(load):
    keys = ("steps", "warmup_steps", "batch_size", "workers", "log_every")
    with pytest.raises(InputError, match="20,000,000,000 runs, and a study may have 10,000"):
        load("grid:\n" + "".join(f"  train.{key}: {list(range(1, 101))}\n" for key in keys))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("baseline: stop", "baseline: base", "base is not one of the arms"),
        ("gradient.rule: exact", "gradient.scale: 2", "arm up: gradient: scale would do nothing"),
        ("gradient.rule", "gradient.rul", "The nearest is gradient.rule"),
        ("sampling_stream", "seed", "train.seed comes from seeds"),
        ("[0, 1,", "[0, 0,", "0 is listed twice in seeds"),
        ("  same:", "  =cmd():", "should match pattern"),
        ("  same:", "  Stop:", "stop is listed twice in the arms"),
        ("planned:", "planed:", "planed"),
        ("[up]", "[stop]", "stop is listed twice in baseline and planned"),
        ("planned: [up]", "grid: {train.steps: 5}", "grid.train.steps: Input should be a valid list"),
        ("planned: [up]", "grid: {train.steps: [5, 5]}", "steps=5 is listed twice"),
        ("planned: [up]", "grid: {train.seed: [5, 6]}", "train.seed comes from seeds"),
        ("planned: [up]", "metric: mAP", "there is no metric mAP. There are AP, AP50"),
        ("planned: [up]", "metric: test:AP", "test, which is not under evaluations"),
        ("planned: [up]", "metric: per_class.stra.AP", "It has objects of: ellipse, rectangle"),
        ("planned: [up]", "secondary: [APlarge]", "APlarge is undefined on the split 'val'"),
        ("planned: [up]", "margin: 1", "margin: 1 is more than AP can change"),
        ("planned: [up]", "evaluations: {long: {train.steps: 9}}", "train.steps is fixed by training"),
        ("planned: [up]", "evaluations: {test: {split: tset}}", "no split 'tset'"),
        ("planned: [up]", "evaluations: {top: {checkpoint: best}}", "only with train.evaluate_every"),
        ("rule: exact", "rule: 'absent:rule'", "cannot import absent"),
        ("rule: exact", "rule: '__main__:rule'", "this script or notebook does not define"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_written(scenes, tmp_path, old, new, message):
    (tmp_path / "s.yaml").write_text(STUDY.replace(old, new))
    ended = frcnn(
        "ablate", tmp_path / "s.yaml", "--data", scenes, "--out", tmp_path / "out", *set_flags(LOOK_ALIKES)
    )
    assert ended.status == 2 and message in ended.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("demo_gradient", 15),
        ("bccd_gradient", 36),
        ("bccd_controls", 33),
        ("bccd_no_box_loss", 9),
        ("person_gradient", 10),
        ("people_cause", 12),
        ("people_screen", 39),
        ("people_second_round", 45),
        ("people_third_round", 27),
        ("people_gradient", 40),
        ("people_control", 20),
        ("people_doubled", 12),
        ("classes_carry_over", 10),
        ("bccd_carry_over", 10),
        ("people_selection_screen", 20),
        ("people_scale", 66),
        ("people_direction_scaled", 18),
        ("people_direction_full", 18),
        ("people_selection", 12),
        ("people_offsets", 21),
        ("voc_gradient", 36),
        ("voc_noise", 12),
        ("voc_control", 12),
        ("voc_backbone", 15),
        ("paper_schemes", 30),
        ("coco_gradient", 25),
    ],
)
def test_the_shipped_studies_load_and_no_two_runs_are_alike(name, runs):
    trials = load_study(name, {}).trials
    assert len(trials) == len({repr(trial.config) for trial in trials}) == runs


@pytest.mark.parametrize(
    ("owner", "name", "shared"),
    [
        ("people_gradient", "people_control", 20),
        ("people_gradient", "people_doubled", 6),
        ("people_scale", "people_direction_scaled", 18),
        ("people_scale", "people_direction_full", 18),
        ("people_scale", "people_selection", 12),
        ("voc_gradient", "voc_noise", 12),
        ("voc_gradient", "voc_control", 12),
    ],
)
def test_studies_that_share_a_folder_agree_on_the_runs_that_they_share(owner, name, shared):
    first = {(trial.arm, trial.seed): trial.config for trial in load_study(owner, {}).trials}
    trials = [trial for trial in load_study(name, {}).trials if (trial.arm, trial.seed) in first]
    assert [trial.config == first[trial.arm, trial.seed] for trial in trials] == [True] * shared

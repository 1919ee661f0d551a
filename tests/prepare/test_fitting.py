"""Recipes that fit the data. Expected values are worked by hand from the rules in docs/training.md."""

import json
from pathlib import Path

import numpy as np
import pytest

from dataset_files import coco, write_coco
from frcnn import InputError, Run
from frcnn.ablation.datasets import Datasets
from frcnn.ablation.study import load_study
from frcnn.data.records import Category
from frcnn.data.survey import Inventory
from frcnn.diagnostics.check_data import check_data
from frcnn.prepare.continuation import settings_for
from frcnn.prepare.fit import fit, implied_recipe, recipe_for
from frcnn.prepare.recipes import stated_settings
from frcnn.settings.config import flatten, known_settings, load_config, validate
from frcnn.settings.fit import left_open
from small_runs import frcnn, set_flags


def dataset(size=(480, 640), box=(64, 64), each=5, images=200, names=("cat",)):
    """`each` boxes of (width, height) in every image."""
    corners = np.random.default_rng(0).uniform(0, 1, (images * each, 2)) * (np.array(size[::-1]) - box)
    return Inventory(
        "train",
        [Category(*pair) for pair in enumerate(names)],
        np.tile(np.float64(size), (images, 1)),
        np.repeat(np.arange(images, dtype=np.int32), each),
        np.hstack([corners, corners + box]).astype(np.float32),
        np.zeros(images * each, np.int32),
        np.zeros(images * each, bool),
        (),
    )


def changes(data, recipe="dinov2_cpu", **stated):
    stated = stated_settings(recipe, known_settings(stated, "test"), "somewhere").values
    before, of_the_start = flatten(validate(stated)), ("train.init_from", "train.rates")
    after = flatten(fit(validate(stated), left_open(stated), data)[0])
    return {key: value for key, value in after.items() if value != before[key] and key not in of_the_start}


@pytest.mark.parametrize("recipe", ["dinov2_cpu", "r18_fpn_cpu"])
def test_everyday_photographs_change_nothing_and_an_old_folder_gets_the_recorded_recipe(recipe):
    assert changes(dataset(), recipe) == {}
    old = Run(Path(__file__).parents[1] / "released_runs/format1")
    as_it_was = validate(stated_settings(recipe, {}, beside=[old]).values)
    assert as_it_was == load_config(f"recorded/{recipe}", {"data.merge_duplicates": False})
    assert not left_open(stated_settings(f"recorded/{recipe}", {}).values)


def test_small_objects_are_enlarged_and_tiled():
    assert changes(dataset(box=(16, 16))) == {
        **{"train.short_side": (960, 960), "train.max_side": 1280, "train.tile": 544},
        **{"test.short_side": 960, "test.max_side": 1280, "test.tile": 544},
    }
    recipes = [recipe_for(dataset(box=(side, side))).values["recipe"] for side in (16, 24, 64)]
    assert recipes == ["r18_small_cpu", "dinov2_cpu", "dinov2_cpu"]


@pytest.mark.parametrize(("recipe", "short_side"), [("r18_fpn_cpu", 512), ("r18_small_cpu", 704)])
def test_a_backbone_without_its_last_stage_is_given_larger_objects(recipe, short_side):
    """Objects of 30 pixels are brought to 32 or to 44, so 480 pixels become 512 or 704."""
    assert changes(dataset(box=(30, 30)), recipe)["test.short_side"] == short_side


@pytest.mark.parametrize(
    ("size", "box", "long_side"),
    [
        ((480, 640), (4, 4), 1280),  # twice the image's own size
        ((1920, 2560), (12, 12), 2560),  # a large image is not enlarged
        ((6000, 8000), (20, 20), 4096),
        ((1920, 2560), (2400, 1), 1152),  # an object must fit a tile of twice 544
    ],
)
def test_the_zoom_has_limits(size, box, long_side):
    assert changes(dataset(size, box))["test.max_side"] == long_side


def test_a_tile_grows_until_the_objects_fit():
    found = changes(dataset(box=(340, 1)))  # enlarged 32 / 340**0.5 times, to 590 pixels
    assert (found["test.max_side"], found["train.tile"], found["test.tile"]) == (1120, 608, 608)


def test_a_length_in_epochs_wins_over_steps_that_were_left_to_the_data():
    train = validate(stated_settings("r18_small_cpu", {"train.epochs": 30}).values).train
    assert train.steps_for(200) == 6000


def test_empty_images_that_are_skipped_do_not_lengthen_a_run():
    few = dataset(images=180)
    data = few._replace(sizes=np.tile(few.sizes[0], (10_000, 1)))  # an epoch adds 20 of the empty ones
    assert changes(data) == {"train.epochs": 10 * 200 / 10_000}
    assert changes(data, "r18_fpn_cpu") == {}


def test_a_users_setting_wins():
    small = dataset(box=(16, 16), each=300)
    found = changes(small, train={"short_side": [600, 600], "flip": True}, test={"max_detections": 100})
    assert found.keys() == {
        f"{group}.{x}_nms_top_n" for group in ("proposals", "test") for x in ("pre", "post")
    }
    assert "train.tile" not in changes(small, "r18_fpn_cpu", train={"crop": [320, 384]})


def test_a_later_fit_opens_what_a_base_had_fixed(tmp_path):
    (tmp_path / "r.yaml").write_text("base: recorded/r18_fpn_cpu\nfit: {train: {flip: true}}")
    assert changes(dataset(names="ab"), tmp_path / "r.yaml") == {"train.flip": "boxes"}
    with pytest.raises(InputError, match=r"no setting fit\.train\.seed"):
        known_settings({"fit": {"train.seed": 1}}, "test")


def test_a_dense_scene_gets_more_proposals_and_detections():
    found = changes(dataset(each=324))
    assert [found[f"test.{key}"] for key in ("max_detections", "post_nms_top_n", "pre_nms_top_n")] == [
        500,
        1000,
        6500,
    ]


def test_long_objects_get_anchors_of_their_shape():
    assert changes(dataset(box=(200, 20)))["model.anchor_ratios"] == (0.067, 0.1, 0.15)


@pytest.mark.parametrize(
    ("recipe", "names", "flip"),
    [
        ("demo", ["cat", "dog"], "boxes"),
        ("demo", ["turn left"], True),
        ("dinov2_cpu", ["left", "right"], True),  # whose features are mirrored, and not its backbone's input
        ("r50_fpn_coco_1x", ["left", "right"], True),  # which states it
    ],
)
def test_a_mirror_teaches_classes_only_where_it_cannot_confuse_them(recipe, names, flip):
    changed = changes(dataset(names=names), recipe)
    assert changed.get("train.flip", load_config(recipe).train.flip) == flip


def test_the_zoom_leaves_room_in_a_tile_for_a_rare_large_class():
    data = dataset(box=(8, 8), each=30, names=["car", "field"])
    data.boxes[::30], data.labels[::30] = [0, 0, 600, 400], 1
    found = changes(data)  # a tile of twice 544 holds a field at 1.81 times the size, and not at 2
    assert (found["test.max_side"], found["train.tile"]) == (1152, 1088)


def test_no_length_leaves_images_unseen():
    assert changes(dataset(images=2500), "r18_fpn_cpu") == {"train.steps": 5000}
    assert changes(dataset(images=4000), "demo") == {"train.steps": 2000}  # of four images
    assert changes(dataset((3072, 4096), (8, 8), each=30))["train.epochs"] == 30


def test_the_recipe_that_a_command_implies(trained_run):
    assert implied_recipe({}, None, None) == "demo" and implied_recipe({}, "pets", None) is None
    assert implied_recipe({"model.anchor_ratios": [1]}, "pets", None) is None
    assert implied_recipe({"model.backbone": "resnet50"}, "pets", None) == "r18_fpn_cpu"
    assert implied_recipe({"train.init_from": str(trained_run)}, "pets", None) == str(
        trained_run / "config.yaml"
    )
    assert implied_recipe({}, "pets", Run(Path(__file__).parents[1] / "released_runs/format1")) == "demo"


def test_a_run_of_a_length_that_was_set_does_not_pass_for_the_recipes(trained_run):
    run = Run(trained_run)
    assert (
        settings_for(stated_settings("demo", {}).values, run).train.steps == 1500 != run.settings.train.steps
    )
    assert settings_for(stated_settings("demo", {"train.steps": None}).values, run).train.steps is None


def signs(folder, count, name="turn_left"):
    for split in ("train", "val"):
        content = coco(split + folder.name, [[("cat", 4, 6, 24, 36)]] * count)
        content["categories"][0]["name"] = name
        write_coco(folder / split / "_annotations.coco.json", folder / split, content)
    return folder


def test_anchors_of_ones_own_are_checked_against_the_recipe_that_the_data_chooses(tmp_path):
    content = coco("far", [[("cat", 4, 6, 10, 12)]] * 3)
    content["images"] = [image | {"width": 600, "height": 600} for image in content["images"]]
    (tmp_path / "far.json").write_text(json.dumps(content))
    for_an_fpn = {"model.anchor_sizes": [[8], [16], [32], [64], [128]]}
    assert check_data(tmp_path / "far.json", None, None, for_an_fpn, None)[0]["recipe"] == "r18_small_cpu"
    with pytest.raises(InputError, match="neck fpn's 5 level"):
        check_data(tmp_path / "far.json", None, None, {"model.anchor_sizes": [[8], [16], [32]]}, None)


def fitted_trials(study, changes, out):
    return load_study(study, changes, out, datasets=Datasets(load_study(study, changes).trials, out)).trials


def test_a_studys_arms_share_the_choices(tmp_path):
    arms = {"a": {}, "b": {"data.classes": ["dog"]}, "c": {"train.flip": True}}
    study = {"recipe": "demo", "seeds": [0], "arms": arms}
    trials = fitted_trials(study, {"data.root": str(signs(tmp_path, 3))}, tmp_path / "out")
    assert [trial.config.train.flip for trial in trials] == ["boxes", "boxes", True]


@pytest.mark.parametrize("order", [1, -1])
def test_only_the_arms_that_fine_tune_with_muon_take_longer_steps(tmp_path, order, capsys):
    arms = {"tuned": {}, "adamw": {"train.optimizer": "adamw"}, "fresh": {"train.init_from": None}}
    study = {"recipe": "dinov2_cpu", "seeds": [0], "arms": dict(list(arms.items())[::order])}
    trials = fitted_trials(study, {"data.root": str(signs(tmp_path, 3))}, tmp_path / "out")
    factors = {trial.arm: trial.config.train.rate_factor("head.fc1.kernel") for trial in trials}
    assert factors == {"tuned": 3, "adamw": 1, "fresh": 1}
    printed = capsys.readouterr().out
    assert printed.count("Chosen for this data") == printed.count("  rates: ") == 1


def test_an_arm_with_stated_steps_chooses_no_epochs_for_the_others(tmp_path, capsys):
    arms = {"steps": {"train.steps": 5}, "epochs": {}}
    study = {"recipe": "study_cpu", "settings": {"fit.train.epochs": 1}, "seeds": [0], "arms": arms}
    trials = fitted_trials(study, {"data.root": str(signs(tmp_path, 300))}, tmp_path / "out")
    assert trials[1].config.train.epochs == 2  # every image twice
    assert "  length: " not in capsys.readouterr().out


def test_an_arms_own_crop_is_not_overruled_by_the_others_tiles(tmp_path):
    arms = {"a": {}, "b": {"train.crop": [64, 64]}}
    study = {"recipe": "r18_fpn_cpu", "settings": {"fit.train.tile": 352}, "seeds": [0], "arms": arms}
    data = {"data.root": str(signs(tmp_path, 3))}
    trials = fitted_trials(study, data, tmp_path / "out")
    assert [trial.config.train.tile for trial in trials] == [352, None]


@pytest.mark.slow
def test_a_run_prints_and_saves_its_choices_and_fine_tuning_makes_them_again(tmp_path):
    first, data = tmp_path / "first", signs(tmp_path / "few", 3)
    flags = set_flags({"train.steps": "null", "train.epochs": 0.04, "data.val_limit": 2})
    ended = frcnn("train", "demo", "--data", data, "--out", first, *flags)
    assert 'so it teaches only the boxes\n    train.flip="boxes"' in ended.out
    checked = json.loads(frcnn("check-data", data, "--recipe", "demo", "--json", *flags).out)
    assert checked["chosen"] == [each._asdict() for each in Run(first).decisions]
    assert "Resuming from step 1" in frcnn("train", "demo", "--data", data, "--out", first, *flags).out
    more = signs(tmp_path / "more", 300, "cat")
    assert frcnn("train", "--init-from", first, "--data", more, "--out", tmp_path / "second").status == 0
    train = Run(tmp_path / "second").settings.train
    assert (train.flip, train.steps) == ("boxes", 3)

import re
from pathlib import Path

import pytest

from frcnn.errors import InputError
from frcnn.settings.config import Config, flatten, load_config, to_yaml
from overrides import configured

ROOT = Path(__file__).parents[2]


def test_flags_beat_overrides_which_beat_the_recipe_which_beats_its_base(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "base: demo\ntrain: {steps: 7, seed: 1, learning_rate: 3e-4, workers: 9}"
    )
    config = load_config(tmp_path / "mine.yaml", {"train.seed": 2, "train.steps": 9})
    assert (config.model.backbone, config.train.workers, config.train.seed, config.train.steps) == (
        "tiny",
        9,
        2,
        9,
    )
    assert config.train.learning_rate == 0.0003


@pytest.mark.parametrize("recipe", sorted((ROOT / "experiments").glob("*.yaml")), ids=lambda path: path.stem)
def test_resolved_settings_read_back_the_same(recipe, tmp_path):
    config = configured(recipe.stem, ["data.classes=[no, 7, café]"])
    assert config.data.classes == ("no", "7", "café")
    (tmp_path / "config.yaml").write_bytes(to_yaml(config).encode())
    assert load_config(tmp_path / "config.yaml") == config


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows(tmp_path, encoding):
    (tmp_path / "r.yaml").write_bytes("train:\r\n  steps: 5\r\ndata:\r\n  # root: x\r\n".encode(encoding))
    assert load_config(tmp_path / "r.yaml").train.steps == 5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.step=3", "no setting train.step. The nearest is train.steps"),
        ("model.learning_rate=1", "nearest is train.learning_rate"),
        ("train=3", "train is a group"),
        ("train.steps", "expected KEY=VALUE"),
        ("train.steps=many", "train.steps cannot be 'many'"),
        ("train.steps=0", "greater than 0"),
        ("train.steps=true", "train.steps cannot be True"),
        ("train.learning_rate=.nan", "finite"),
        ("gradient.paths=targets", "should be a list"),
        ("model.neck=single", "anchor_sizes needs one list for each"),
        ("model.backbone=vgg", "use tiny, resnet18"),
        ("train.short_side=[200, 100]", "smaller number first"),
        ("gradient.scale=2", "scale would do nothing with rule stop"),
        ("gradient={rule: exact, scale: 0}", "nothing is carried"),
        ("gradient={rule: exact, paths: [targets], losses: [head_class]}", "only the loss head_box"),
        ("gradient.rule=exakt", "use stop, exact"),
    ],
)
def test_a_bad_override_is_named(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        configured("demo", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  steps: 1\n  steps: 2\n", "line 3.*duplicate key"),
        ("train: {steps: 1}\ntrain.steps: 2\n", "train.steps is given twice"),
        ("train:\n\tsteps: 1\n", "line 2"),
        ("- a\n- b\n", "must be a YAML mapping"),
        ("", "must be a YAML mapping"),
        ("base:", "neither a file nor"),
        ("base: r.yaml", "its own base"),
        ("base: nothing", "neither a file nor one of the recipes demo"),
        ("train: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("train: &loop {train: *loop}", "nested over the limit"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "r.yaml")


def test_the_manual_lists_every_setting_and_no_other():
    listed = set(re.findall(r"^\| `(\w+\.[\w.]+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE))
    # Under these the user makes up the keys.
    groups = {"method.options", "gradient.options", "train.optimizer_options", "train.loss_weights"}
    assert listed == {key for key in flatten(Config()) if key.rpartition(".")[0] not in groups} | groups

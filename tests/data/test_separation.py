"""Given splits are used as given: the same bytes leave, and a near copy is only marked."""

import shutil

import numpy as np
import pytest

from dataset_files import load_training, names
from frcnn.data import near_copies
from frcnn.data.images import pixels
from frcnn.data.splits import load_split, read_manifest
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings
from labelled_scenes import NEAR_COPIES, export, label, roboflow, scene, scenes_in


def marked(split):
    return [example.name for example in split.examples if example.is_near_copy]


@pytest.mark.parametrize("block", [1, 1 << 23])
@pytest.mark.parametrize("kind", NEAR_COPIES)
def test_a_near_copy_is_marked_and_removes_nothing(tmp_path, monkeypatch, kind, block):
    monkeypatch.setattr(near_copies, "_BLOCK", block)
    for folder, version, seeds in (("train", 0, range(70, 80)), ("val", 1, range(73))):
        for seed in seeds:
            name, image, options = NEAR_COPIES[kind](seed, version)
            label(tmp_path / folder / name, image, **options)
    train, val = load_training(DataSettings(str(tmp_path)))
    assert (len(train.examples), len(val.examples)) == (10, 73)
    assert [name[:2] for name in marked(val)] == ["70", "71", "72"]
    assert "3 of 73 images have a near copy" in val.notes[-1]
    assert not marked(load_training(DataSettings(str(tmp_path), split_by="file"))[1])


def test_near_copies_are_found_when_other_classes_are_scored(tmp_path):
    for seed in range(4):
        label(tmp_path / f"train/{seed}.jpg", scene(seed), box=(1, 1, 16, 28))
    for name, seed in (("copy", 1), ("new", 9)):
        label(tmp_path / f"val/{name}.jpg", scene(seed) + 5, "bird")
    manifest = read_manifest(DataSettings(str(tmp_path), classes=("cat",)))
    birds = load_split(DataSettings(str(tmp_path), classes=("bird",)), None, manifest.train.classes, manifest)
    assert marked(birds) == ["copy.jpg"]


def test_a_name_alone_is_no_evidence(tmp_path):
    for seed in range(12):
        label(tmp_path / ("train" if seed < 8 else "val") / roboflow(f"frame{seed % 4}", seed), scene(seed))
    train, val = load_training(DataSettings(str(tmp_path)))
    assert (len(train.examples), len(val.examples), marked(val)) == (8, 4, [])


def test_a_fixed_camera_keeps_its_empty_frames_and_its_other_scenes_are_not_near_copies(tmp_path):
    for number, box in enumerate([None, None, (1, 1, 16, 28), None, (70, 33, 90, 60)]):
        image = scene(0)
        image[0, 0] = number
        label(tmp_path / ("train" if number < 3 else "val") / f"{number}.png", image, box=box)
    train, val = load_training(DataSettings(str(tmp_path)))
    assert (len(train.examples), len(val.examples), marked(val)) == (3, 2, ["3.png"])


def test_a_stated_group_that_is_trained_on_counts_as_a_near_copy(tmp_path):
    files = ["train/ann_a", "train/bob_a", "val/bob_b", "val/eve_a"]
    for seed, file in enumerate(files):
        label(tmp_path / f"{file}.jpg", scene(seed))
    assert marked(load_training(DataSettings(str(tmp_path), group_by="^(.*)_"))[1]) == ["bob_b.jpg"]
    with pytest.raises(InputError, match=r"finds no group in any file's name, such as ann_a\.jpg"):
        load_training(DataSettings(str(tmp_path), group_by=r"(\d+)"))


@pytest.mark.parametrize(
    ("train", "val", "kept"),
    [
        (range(10), range(8, 12), (range(8), range(8, 12))),
        (range(4), range(10), (range(4), range(4, 10))),  # or nothing would be left to train on
    ],
)
def test_the_same_bytes_are_on_one_side_only(tmp_path, train, val, kept):
    for folder, seeds in (("train", train), ("val", val)):
        for seed in seeds:
            label(tmp_path / folder / f"{seed}_{folder}.jpg", scene(seed))
    splits = load_training(DataSettings(str(tmp_path)))
    assert [scenes_in(split) for split in splits] == [set(map(str, seeds)) for seeds in kept]
    assert "left out" in "".join(splits[0].notes + splits[1].notes)


def test_the_only_image_of_a_class_stays_in_training(tmp_path):
    for folder, seeds in (("train", range(6)), ("val", range(4, 8))):
        for seed in seeds:
            label(tmp_path / folder / f"{seed}_{folder}.jpg", scene(seed), "rare" if seed == 5 else "cat")
    assert list(map(scenes_in, load_training(DataSettings(str(tmp_path))))) == [set("01235"), set("467")]


def test_only_splits_of_the_very_same_files_are_refused(scenes):
    with pytest.raises(InputError, match="nothing to score"):
        load_training(DataSettings(str(scenes), val_split="train"))
    train, val = load_training(DataSettings(str(scenes)))  # which differ in one pixel
    assert len(train.examples) == len(val.examples) == 9 and len(marked(val)) >= 8


@pytest.fixture
def first(tmp_path):
    """What scores the data of some settings for a run on 20 photographs, and that run's two splits."""
    settings = export(tmp_path / "first", range(20))
    manifest = read_manifest(settings)
    train, val = manifest.train, manifest.val
    return lambda other, name=None: load_split(other or settings, name, train.classes, manifest), train, val


def test_a_run_is_scored_on_its_own_hold_out_and_on_its_training_split_only_by_name(first):
    scored, train, val = first
    assert names(scored(None)) == names(scored(None, "all")) == names(val)
    assert names(scored(None, "train")) == names(train)
    assert "says nothing about new images" in scored(None, "train").notes[-1]


def test_a_new_export_is_scored_without_what_was_trained_on_and_a_new_folder_whole(first, tmp_path):
    scored, _, val = first
    again = scored(export(tmp_path / "again", [50, 51, *range(20)]))
    assert set(names(again)) == {"50.jpg", "51.jpg", *names(val)}
    assert len(scored(export(tmp_path / "new", range(50, 60))).examples) == 10


def test_an_image_that_changes_after_it_was_read_is_refused(first):
    one, other = first[1].examples[:2]
    shutil.copy(other.source, one.source)
    with pytest.raises(InputError, match="has changed since"):
        pixels(one)


def test_the_augmented_copies_of_a_real_export_are_found_and_no_coco_photograph_is(real_data):
    """Each of aerial's uploads has three copies, whose names say so."""
    train = read_manifest(DataSettings(str(real_data / "aerial"))).train.examples
    uploads = np.array([example.name.partition(".rf.")[0] for example in train])
    found = {
        row
        for pair in near_copies.near_copy_pairs(train)
        if len(set(uploads[list(pair)])) == 1
        for row in pair
    }
    assert len(found) > 0.9 * len(train)
    assert not marked(read_manifest(DataSettings(str(real_data / "coco"))).val)

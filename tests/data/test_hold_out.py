"""Our own hold-out is cautious, and is not refused because images look alike."""

import numpy as np
import pytest

from dataset_files import load_training, names
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings
from labelled_scenes import NEAR_COPIES, export, label, roboflow, scene, scenes_in

SUSPECTS = NEAR_COPIES | {
    "same bytes": lambda seed, k: (f"{seed}_{k}.png", scene(seed), {}),
    "same upload": lambda seed, k: (roboflow(seed, 9 * seed + k), scene(100 * k + seed), {}),
}


def numbers(split):
    return sorted(int(name[5:-4]) for name in names(split))


@pytest.mark.parametrize("kind", SUSPECTS)
def test_suspects_stay_together(tmp_path, kind):
    for seed, k in np.ndindex(15, 3):
        name, image, options = SUSPECTS[kind](seed, k)
        label(tmp_path / name, image, **options)
    train, val = load_training(DataSettings(str(tmp_path)))
    assert (len(train.examples), len(val.examples)) == (36, 9) and not scenes_in(train) & scenes_in(val)


@pytest.mark.parametrize("split_by", ["picture", "file"])
def test_a_stated_group_stays_together(tmp_path, split_by):
    for patient, k in np.ndindex(10, 3):
        label(tmp_path / f"{patient}_{'abc'[k]}.jpg", scene(3 * patient + k))
    train, val = load_training(DataSettings(str(tmp_path), split_by=split_by, group_by=r"^(\d+)_"))
    assert len(val.examples) == 6 and not scenes_in(train) & scenes_in(val)
    with pytest.raises(InputError, match=r"puts every image of .* in one group"):
        load_training(DataSettings(str(tmp_path), group_by="(jpg)"))


def test_numbered_frames_go_in_blocks_though_none_looks_like_the_next(tmp_path):
    for frame in range(80):
        label(tmp_path / f"frame{frame}.jpg", scene(frame))
    held = np.reshape(numbers(load_training(DataSettings(str(tmp_path)))[1]), (4, 4))
    assert (held == held[:, :1] + np.arange(4)).all()


def test_of_one_long_video_the_end_is_held_out(tmp_path):
    panorama = np.hstack([scene(seed) for seed in range(2)])
    for frame in range(60):
        label(tmp_path / f"frame{frame}.png", panorama[:, frame : frame + 96])
    train, val = load_training(DataSettings(str(tmp_path)))
    assert (numbers(train), numbers(val)) == (list(range(48)), list(range(48, 60)))
    marked = numbers(val.where(example.is_near_copy for example in val.examples))
    assert marked[0] == 48


def test_images_that_all_look_the_same_are_still_divided(tmp_path):
    for number in range(10):
        image = scene(0)
        image[0, 0] = number
        label(tmp_path / f"{'abcdefghij'[number]}.png", image)
    train, val = load_training(DataSettings(str(tmp_path)))
    assert len(train.examples) == 8 and [example.is_near_copy for example in val.examples] == [True, True]


def test_it_leaves_every_class_or_says_why_it_cannot(tmp_path):
    for number in range(10):
        label(tmp_path / f"{number}.jpg", scene(number), f"rare{number}")
    with pytest.raises(InputError, match="leaving a class nothing to train on"):
        load_training(DataSettings(str(tmp_path)))
    for number in range(10, 13):
        label(tmp_path / f"{number}.jpg", scene(number))
    train, val = load_training(DataSettings(str(tmp_path)))
    assert len({example.labels[0] for example in train.examples}) == 11 and len(val.examples) == 2


def test_it_does_not_depend_on_the_ids(tmp_path):
    first, second = (
        load_training(export(tmp_path / name, seeds))[1]
        for name, seeds in (("a", range(20)), ("b", range(19, -1, -1)))
    )
    assert sorted(names(first)) == sorted(names(second))

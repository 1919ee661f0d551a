"""No picture is both trained on and scored."""

import shutil

import numpy as np
import PIL.Image
import pytest

from dataset_files import names, voc_object, voc_xml, write_json
from frcnn.data import pictures, separation
from frcnn.data.images import pixels
from frcnn.data.pictures import PICTURE, groups_of, has_version_in
from frcnn.data.splits import load_split, load_training
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

BOX = (11, 11, 50, 40)


def scene(seed):
    coarse = np.random.default_rng(seed).integers(20, 220, (6, 8, 3), np.uint8)
    return np.array(PIL.Image.fromarray(coarse).resize((96, 64), PIL.Image.Resampling.BICUBIC))


def label(path, image, name="cat", box=BOX, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.ascontiguousarray(image)).save(path, **options)
    path.with_suffix(".xml").write_text(voc_xml(path.name, [voc_object(name, *box)], image.shape[:2]))


def export(folder, seeds):
    """With ids that count the images in order."""
    folder.mkdir()
    for seed in seeds:
        PIL.Image.fromarray(scene(seed)).save(folder / f"{seed}.jpg")
    images = [{"id": number, "file_name": f"{seed}.jpg"} for number, seed in enumerate(seeds)]
    boxes = [{"image_id": image["id"], "category_id": 1, "bbox": [9, 9, 30, 30]} for image in images]
    write_json(
        folder / "all.json",
        {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]},
    )
    return DataSettings(str(folder))


def scenes_in(split):
    return {name.partition("_")[0] for name in names(split)}


VERSIONS = {
    "copies": lambda seed, k: (f"{seed}_{k}.png", scene(seed), {}),
    "saved again": lambda seed, k: (f"{seed}_{k}.jpg", scene(seed) + 10 * k, {"quality": 90 - 20 * k}),
    "frames": lambda seed, k: (f"{seed}_{k}.jpg", np.roll(scene(seed), k, axis=0), {}),
    "roboflow": lambda seed, k: (f"{seed}_jpg.rf.{seed:016x}{k:016x}.jpg", scene(100 * k + seed), {}),
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("kind", VERSIONS)
def test_a_hold_out_takes_whole_pictures(tmp_path, monkeypatch, kind, large):
    if large:
        monkeypatch.setattr(pictures, "DECODE_LIMIT", 5)
    for seed, k in np.ndindex(15, 3):
        name, image, options = VERSIONS[kind](seed, k)
        label(tmp_path / name, image, **options)
    train, val = load_training(DataSettings(str(tmp_path)))
    assert (len(train.examples), len(val.examples)) == (36, 9) and not scenes_in(train) & scenes_in(val)


def test_a_large_split_without_frames_is_not_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "DECODE_LIMIT", 5)
    train, val = load_training(export(tmp_path / "data", range(20)))
    assert not any(example.identity.look for example in (*train.examples, *val.examples))


def test_scenes_before_a_fixed_camera_are_different_pictures(tmp_path):
    for number in range(10):
        image, (row, column) = scene(0), divmod(number, 5)
        image[0, 0] = number
        label(
            tmp_path / f"{number}.png",
            image,
            box=(1 + 18 * column, 1 + 32 * row, 16 + 18 * column, 28 + 32 * row),
        )
    assert [len(split.examples) for split in load_training(DataSettings(str(tmp_path)))] == [8, 2]


def test_of_one_long_video_the_end_is_held_out_with_a_gap_before_it(tmp_path):
    panorama = np.hstack([scene(seed) for seed in range(2)])
    for frame in range(60):
        label(tmp_path / f"frame{frame}.png", panorama[:, frame : frame + 96])
    train, val = (
        [int(name[5:-4]) for name in names(split)] for split in load_training(DataSettings(str(tmp_path)))
    )
    assert sorted(val) == list(range(48, 60)) and 40 < max(train) < 47


def test_a_hold_out_leaves_every_class_or_says_why_it_cannot(tmp_path):
    for number in range(10):
        label(tmp_path / f"{number}.jpg", scene(number), f"rare{number}")
    with pytest.raises(InputError, match="leaving a class nothing to train on"):
        load_training(DataSettings(str(tmp_path)))
    for number in range(10, 13):
        label(tmp_path / f"{number}.jpg", scene(number))
    train, val = load_training(DataSettings(str(tmp_path)))
    assert len({example.labels[0] for example in train.examples}) == 11 and len(val.examples) == 2


def test_a_hold_out_does_not_depend_on_the_ids(tmp_path):
    first, second = (
        load_training(export(tmp_path / name, seeds))[1]
        for name, seeds in (("a", range(20)), ("b", range(19, -1, -1)))
    )
    assert sorted(names(first)) == sorted(names(second))


@pytest.mark.parametrize(
    ("train", "val", "kept"),
    [
        (range(10), range(8, 12), (range(8), range(8, 12))),
        (range(4), range(10), (range(4), range(4, 10))),  # or nothing would be left to train on
    ],
)
def test_given_splits_that_overlap_are_mended(tmp_path, train, val, kept):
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
    assert [scenes_in(split) for split in load_training(DataSettings(str(tmp_path)))] == [
        set("01235"),
        set("467"),
    ]


def test_splits_that_are_the_same_are_refused_unless_only_bytes_count(scenes):
    with pytest.raises(InputError, match="nothing to score"):
        load_training(DataSettings(str(scenes), val_split="train"))
    assert len(load_training(DataSettings(str(scenes), split_by="file"))[0].examples) == 9


@pytest.fixture
def first(tmp_path):
    """What scores the data of some settings for a run on 20 photographs, and that run's two splits."""
    settings = export(tmp_path / "first", range(20))
    train, val = load_training(settings)
    trained = separation.pictures(train, settings)
    return lambda other, name=None: load_split(other or settings, name, train.classes, trained), train, val


def test_a_run_is_scored_on_its_own_hold_out_and_on_its_training_split_only_by_name(first):
    scored, train, val = first
    assert names(scored(None)) == names(scored(None, "all")) == names(val)
    assert names(scored(None, "train")) == names(train)
    assert "says nothing about new images" in scored(None, "train").notes[-1]


def test_a_new_export_is_scored_without_what_was_trained_on_and_a_new_folder_whole(first, tmp_path):
    scored, _, val = first
    assert set(names(scored(export(tmp_path / "again", [50, 51, *range(20)])))) == {
        "50.jpg",
        "51.jpg",
        *names(val),
    }
    assert len(scored(export(tmp_path / "new", range(50, 60))).examples) == 10


def test_an_image_that_changes_after_it_was_read_is_refused(first):
    one, other = first[1].examples[:2]
    shutil.copy(other.source, one.source)
    with pytest.raises(InputError, match="has changed since"):
        pixels(one)


def test_the_search_in_blocks_finds_what_comparing_all_pairs_would(monkeypatch):
    """Each of 1,500 looks has a twin with a tenth of its bits flipped, far away in the list."""
    monkeypatch.setattr(pictures, "BLOCK", 100)
    random = np.random.default_rng(0)
    bits = random.random((1500, 512)) < 0.5
    found = np.zeros(3000, PICTURE)
    found["look"] = np.packbits(np.vstack([bits, bits ^ (random.random(bits.shape) < 0.1)]), axis=1)
    groups = groups_of(found)
    assert (groups[:1500] == groups[1500:]).mean() > 0.98 and len(set(groups[:1500])) == 1500
    assert has_version_in(found[:1500], found[1500:2250]).reshape(2, -1).mean(axis=1) == pytest.approx(
        [1, 0], abs=0.02
    )

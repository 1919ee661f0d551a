"""Layouts, class tables and fingerprints."""

import shutil
from dataclasses import replace

import pytest

from dataset_files import (
    BOXES,
    coco,
    contents,
    load_scored,
    load_training,
    names,
    repairs,
    write_coco,
    write_image,
    write_json,
    write_voc,
)
from frcnn.data.identity import fingerprint
from frcnn.data.records import Category
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

TEN = [BOXES[0]] * 10


def load(root, **settings):
    return load_training(DataSettings(str(root), **settings))


def write(root, annotations, images, prefix, boxes=BOXES, image_list=None):
    if annotations.endswith(".json"):
        write_coco(root / annotations, root / images, coco(prefix, boxes))
    else:
        write_voc(root / annotations, root / images, prefix, boxes, image_list and root / image_list)


@pytest.mark.parametrize(
    ("annotations", "images", "image_list", "splits"),
    [
        ("annotations/instances_{}.json", "{}", "", "train2017 val2017"),
        ("annotations/instances_{}.json", "images/{}", "", "Train Validation"),
        ("{}/_annotations.coco.json", "{}", "", "train valid"),
        ("{}/labels.json", "{}/images", "", "train validation"),
        ("{}.json", "images", "", "train val"),
        ("{}.json", "images", "", "pets_train pets_val"),
        ("export/{}_annotations.json", "export/{}", "", "train val"),
        ("Annotations", "JPEGImages", "ImageSets/Main/{}.txt", "train val"),
        (
            "kit/VOC2007/Annotations",
            "kit/VOC2007/JPEGImages",
            "kit/VOC2007/ImageSets/Main/{}.txt",
            "train val",
        ),
        ("{}", "{}", "", "train valid"),
        ("annotations/{}", "images/{}", "", "train val"),
    ],
)
def test_layouts_with_two_splits(tmp_path, annotations, images, image_list, splits):
    for name, prefix in zip(splits.split(), "ab", strict=True):
        write(
            tmp_path,
            annotations.format(name),
            images.format(name),
            prefix,
            image_list=image_list.format(name),
        )
    train, val = load(tmp_path)
    assert [train.name, val.name] == splits.split()
    assert contents(train) == contents(val) == BOXES
    assert names(train) + names(val) == ["a0.jpg", "a1.jpg", "a2.jpg", "b0.jpg", "b1.jpg", "b2.jpg"]
    assert train.notes == val.notes == ()


@pytest.mark.parametrize(
    ("annotations", "images", "image_list"),
    [
        ("annotations/instances_default.json", "images", None),
        ("annotations/instances_default.json", "images/default", None),
        ("result.json", "images", None),
        ("my pets.json", "photos", None),
        ("train/_annotations.coco.json", "train", None),
        ("Annotations", "JPEGImages", "ImageSets/Main/default.txt"),
        ("annotations", "images", None),
        ("labels", "images", None),
        (".", ".", None),
    ],
)
def test_layouts_with_one_split_hold_some_out(tmp_path, annotations, images, image_list):
    write(tmp_path, annotations, images, "a", TEN, image_list)
    write_json(tmp_path / "runs/first/detections.json", [])
    train, val = load(tmp_path)
    assert (contents(train), contents(val)) == (TEN[:8], TEN[:2])
    assert sorted(names(train) + names(val)) == [f"a{n}.jpg" for n in range(10)]
    assert "2 of the 10 images" in val.notes[0]


def test_other_tasks_and_vocs_class_lists_are_not_splits(tmp_path):
    write(tmp_path / "coco", "annotations/instances_train2017.json", "train2017", "a")
    write_json(tmp_path / "coco/annotations/captions_train2017.json", {})
    with pytest.raises(InputError, match=r"no split 'vall'\. It has: train2017\.$"):
        load(tmp_path / "coco", val_split="vall")
    write(tmp_path / "voc", "Annotations", "JPEGImages", "a", image_list="ImageSets/Main/train.txt")
    (tmp_path / "voc/ImageSets/Main/cat_train.txt").write_text("a0 1\n")
    with pytest.raises(InputError, match=r"no split 'trian'\. It has: train\.$"):
        load(tmp_path / "voc", train_split="trian")


def test_two_years_are_not_chosen_between(tmp_path):
    for year in (2014, 2017):
        write(tmp_path, f"annotations/instances_train{year}.json", f"train{year}", f"y{year}")
    with pytest.raises(InputError, match="could be any of train2014, train2017"):
        load(tmp_path)
    assert names(load(tmp_path, train_split="train2014")[0])[0].startswith("y2014")


def test_two_files_for_one_split_are_not_chosen_between(tmp_path):
    for name in ("annotations.json", "instances.json", "labels.json"):
        write(tmp_path, name, "images", name[0])
    with pytest.raises(InputError, match=r"It has: annotations\.json, instances\.json, labels\.json"):
        load(tmp_path)
    assert names(load(tmp_path, train_split="labels.json")[0])[0].startswith("l")


def test_a_folder_without_a_dataset(tmp_path):
    with pytest.raises(InputError, match="nowhere: no such file or folder"):
        load(tmp_path / "nowhere")
    with pytest.raises(InputError, match="found no annotations"):
        load(tmp_path)


def test_a_training_split_without_boxes_is_refused(tmp_path):
    write(tmp_path, "train.json", "images", "a", [[], []])
    with pytest.raises(InputError, match="no boxes to train on"):
        load(tmp_path)


def test_explicit_paths_override_the_layout(tmp_path):
    write(tmp_path, "data/train.json", "data/images", "a")
    write(tmp_path, "data/val.json", "data/images", "b")
    write(tmp_path, "x/one.json", "y", "c")
    write(tmp_path, "z", "w", "d")
    paths = {
        "train_annotations": "x/one.json",
        "train_images": "y",
        "val_annotations": "z",
        "val_images": "w",
    }
    settings = DataSettings(**{key: str(tmp_path / path) for key, path in paths.items()})
    for root in (None, str(tmp_path / "data")):
        train, val = load_training(replace(settings, root=root))
        assert (names(train)[0], names(val)[0]) == ("c0.jpg", "d0.jpg")
        assert contents(train) == contents(val) == BOXES
    assert val.classes == train.classes == (Category(3, "cat"), Category(7, "dog"))


def test_the_hold_out_depends_on_its_seed_and_not_on_the_order_of_the_file(tmp_path):
    data = coco(boxes=TEN)
    write_coco(tmp_path / "annotations.json", tmp_path, data)
    settings = DataSettings(str(tmp_path), holdout=0.4)
    train, val = load_training(settings)
    assert len(val.examples) == 4
    assert len(load_scored(settings, "all", train.classes).examples) == 10
    assert names(load_training(replace(settings, holdout_seed=1))[1]) != names(val)
    write_json(tmp_path / "annotations.json", data | {"images": data["images"][::-1]})
    assert names(load_training(settings)[1]) == names(val)[::-1]


def renumbered(data, ids):
    new_id = {category["id"]: ids[category["name"]] for category in data["categories"]}
    for row in data["annotations"]:
        row["category_id"] = new_id[row["category_id"]]
    return data | {"categories": [{"id": id_, "name": name} for name, id_ in ids.items()]}


def test_classes_are_matched_by_name_and_keep_each_files_ids(tmp_path):
    write_coco(tmp_path / "train.json", tmp_path, renumbered(coco(), {"cat": 1, "dog": 2, "eel": 3}))
    write_coco(tmp_path / "val.json", tmp_path, renumbered(coco("b"), {"dog": 1, "cat": 3}))
    train, val = load(tmp_path)
    assert contents(val) == BOXES
    assert val.examples[0].labels.tolist() == train.examples[0].labels.tolist() == [0, 1]
    assert val.classes == (Category(3, "cat"), Category(1, "dog"), Category(4, "eel"))


def test_a_voc_split_that_lacks_a_class_keeps_the_labels_of_training(tmp_path):
    write(tmp_path, "train", "train", "a")
    write(tmp_path, "val", "val", "b", [BOXES[1]])
    train, val = load(tmp_path)
    assert val.classes == train.classes == (Category(1, "cat"), Category(2, "dog"))
    assert val.examples[0].labels.tolist() == [1]


def test_a_class_that_the_run_lacks_is_kept_and_named(tmp_path):
    write(tmp_path, "val.json", "images", "b")
    settings = DataSettings(str(tmp_path))
    split = load_scored(settings, None, [Category(1, "dog"), Category(2, "cats")])
    assert split.classes == (Category(7, "dog"), Category(2, "cats"), Category(3, "cat"))
    assert list(repairs(split).values()) == [["'cat' (the nearest is 'cats')"]]
    with pytest.raises(InputError, match=r"none of its classes \(cat, dog\) is one of the run's \(eel\)"):
        load_scored(settings, None, [Category(1, "eel")])


def test_the_class_filter_keeps_every_image(tmp_path):
    write(tmp_path, "train.json", "images", "a")
    write(tmp_path, "val.json", "images", "b")
    train, val = load(tmp_path, classes=("dog",))
    assert train.classes == val.classes == (Category(7, "dog"),)
    assert contents(train) == contents(val) == [BOXES[0][1:], BOXES[1], []]
    with pytest.raises(InputError, match=r"no class 'dogs' \(the nearest is 'dog'\)"):
        load(tmp_path, classes=("dogs",))


def test_a_smaller_part_lies_inside_a_larger_one(tmp_path):
    write(tmp_path, "train.json", "images", "a", TEN)
    write(tmp_path, "val.json", "images", "b", TEN)
    three, six, every = (names(load(tmp_path, train_limit=limit)[0]) for limit in (3, 6, 50))
    assert (len(three), len(six), len(every)) == (3, 6, 10) and set(three) < set(six) and six != every[:6]
    settings = DataSettings(str(tmp_path), val_limit=4)
    train, val = load_training(settings)
    assert (len(train.examples), len(val.examples)) == (10, 4) and "Only 4 of the 10" in val.notes[0]
    assert names(load_scored(settings, None, train.classes)) == names(val)


def test_the_class_filter_works_on_generated_scenes():
    whole = load_scored(DataSettings(), None, [Category(1, "star"), Category(2, "triangle")])
    stars = load_scored(DataSettings(classes=("star",)), None, [Category(1, "star")])
    assert contents(stars) == [[box for box in boxes if box[0] == "star"] for boxes in contents(whole)]
    assert 0 < sum(map(len, contents(stars))) < sum(map(len, contents(whole)))


def test_the_fingerprint_follows_the_data_and_not_its_place(tmp_path):
    root, data = tmp_path / "here", coco()
    data["images"][0]["file_name"] = "a0.bmp"  # whose length does not depend on its pixels
    write_coco(root / "train.json", root, data)
    write(root, "val.json", ".", "b")
    seen = [fingerprint(load(root)[0])]
    root = shutil.move(root, tmp_path / "there")
    assert fingerprint(load(root)[0]) == seen[0]

    write_image(root / "other.bmp").replace(root / "a0.bmp")
    seen.append(fingerprint(load(root)[0]))
    for change in (
        {"bbox": [4, 6, 20, 30.5]},
        {"category_id": 7},
        {"iscrowd": 1},
        {"area": 5},
        {"image_id": 30},
    ):
        data["annotations"][0].update(change)
        write_json(root / "train.json", data)
        seen.append(fingerprint(load(root)[0]))
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("settings", [{"holdout": 0}, {"holdout": 1}, {"classes": ()}])
def test_senseless_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        DataSettings(**settings)


def test_the_class_filter_chooses_what_a_run_is_scored_on(tmp_path):
    write(tmp_path, "val.json", "images", "b")
    split = load_scored(
        DataSettings(str(tmp_path), classes=("dog",)), None, [Category(1, "cat"), Category(2, "dog")]
    )
    assert contents(split) == [BOXES[0][1:], BOXES[1], []] and split.scored_labels == (1,)

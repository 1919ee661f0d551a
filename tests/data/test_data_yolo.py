"""YOLO datasets as Ultralytics, Roboflow, Darknet and labelling tools lay them out."""

import shutil

import numpy as np
import pytest

from dataset_files import BOXES, contents, load_all, load_training, names, repairs, rounded, write_image
from format_writers import sample, write_text, yolo_labels
from frcnn.data.identity import fingerprint
from frcnn.data.records import Category
from frcnn.data.splits import load_stored
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

NAMES = "names:\n  0: cat\n  1: dog\n"
PLAIN = "train: images/train\nval: images/val\n" + NAMES
LISTS = {
    f"{s}.txt": "".join(f"{{}}/{p}{n}.jpg\n" for n in range(3)) for s, p in (("train", "a"), ("val", "b"))
}


def lists(folder):
    return {name: text.replace("{}", folder.format(name[:-4])) for name, text in LISTS.items()}


LAYOUTS = {
    "Ultralytics": ("images/{}", "labels/{}", {"data.yaml": PLAIN + "test:  # optional\n"}),
    "a stale path": ("images/{}", "labels/{}", {"pets.yml": "path: ../datasets/pets\n" + PLAIN}),
    "a path inside": ("pets/images/{}", "pets/labels/{}", {"pets.yaml": "path: pets\n" + PLAIN}),
    "a path from Windows": (
        "images/{}",
        "labels/{}",
        {"data.yaml": PLAIN.replace("images/", "C:\\z\\images\\")},
    ),
    "Roboflow": (
        "{}/images",
        "{}/labels",
        {
            "data.yaml": "train: ../train/images\nval: ../val/images\ntest: ../test/images\n"
            "nc: 2\nnames: ['cat', 'dog']"
        },
    ),
    "folders in a list": (
        "{}/images",
        "{}/labels",
        {"data.yaml": "train: [train]\nval: [val/images]\n" + NAMES},
    ),
    "lists of images": (
        "images/{}",
        "labels/{}",
        {"data.yaml": "train: train.txt\nval: val.txt\n" + NAMES} | lists("./images/{}"),
    ),
    "Darknet": (
        "obj",
        "obj",
        {
            "obj.data": "classes= 2\ntrain = data/train.txt\nvalid = data/val.txt\n"
            "names = data/obj.names\nbackup = backup/"
        }
        | {"obj.names": "cat\r\ndog\r\n\r\n"}
        | lists("/content/darknet/data/obj"),
    ),
    "Darknet without obj.data": ("obj", "obj", {"obj.names": "cat\ndog"} | lists("data/obj")),
    "Roboflow's Darknet": ("{}", "{}", {f"{s}/_darknet.labels": "cat\ndog" for s in ("train", "val")}),
    "no index": ("images/{}", "labels/{}", {"classes.txt": "\ufeffcat\ndog\n"}),
}


def write_layout(root, images, labels, files):
    for split, prefix in (("train", "a"), ("val", "b")):
        yolo_labels(root / labels.format(split), sample(root / images.format(split), prefix))
    for name, text in files.items():
        write_text(root / name, text)
    return root


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_reads_the_same(tmp_path, layout):
    train, val = load_training(DataSettings(str(write_layout(tmp_path / "pets", *layout))))
    assert rounded(train) == rounded(val) == BOXES
    assert [example.id for example in (*train.examples, *val.examples)] == [
        "a0",
        "a1",
        "a2",
        "b0",
        "b1",
        "b2",
    ]
    assert train.classes == val.classes == (Category(0, "cat"), Category(1, "dog"))
    assert train.notes == () and set(val.notes) <= {"Not trained on or scored: test. --split names one."}


def test_a_copy_is_not_read_from_the_original_that_its_path_names(tmp_path, monkeypatch):
    index = {"data.yaml": f"path: {tmp_path / 'original'}\n{PLAIN}"}
    original = write_layout(tmp_path / "original", "images/{}", "labels/{}", index)
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    for root in (".", "data.yaml", "../copy"):
        train, _ = load_training(DataSettings(root))
        assert train.examples[0].source.resolve() == tmp_path / "copy/images/train/a0.jpg"
    elsewhere = write_text(tmp_path / "configs/data.yaml", index["data.yaml"])
    assert fingerprint(load_training(DataSettings(str(elsewhere)))[0]) == fingerprint(train)


@pytest.fixture
def load(tmp_path):
    write_image(tmp_path / "images/a.jpg")

    def load(labels, index=NAMES):
        write_text(tmp_path / "labels/a.txt", labels)
        write_text(tmp_path / "data.yaml", "train: images\n" + index)
        return load_all(tmp_path)

    return load


SPELLINGS = {
    "a box": ("1 0.5 0.375 0.5 0.25", NAMES),
    "saved on Windows": ("\ufeff1\t0.5  0.375 0.5 0.25 \r\n\r\n", NAMES),
    "saved by NumPy": ("1.0e+00 5.0e-01 3.75e-01 5.0e-01 2.5e-01", NAMES),
    "dragged backwards": ("1 0.5 0.375 -0.5 -0.25", NAMES),
    "a polygon": ("1 0.25 0.3 0.6 0.25 0.75 0.5", NAMES),
    "keypoints": ("1 0.5 0.375 0.5 0.25 0.1 0.1 0.9 0.9", NAMES + "kpt_shape: [2, 2]"),
}


@pytest.mark.parametrize(("labels", "index"), SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_reads_the_same(load, labels, index):
    assert contents(load(labels, index)) == [[("dog", 16, 12, 48, 24)]]


def test_names_are_kept_as_they_are_spelled_or_else_are_numbers(load):
    assert [name for _, name in load("", "names: [007, no, 1.10]").classes] == ["007", "no", "1.10"]
    assert load("3 0.5 0.5 0.1 0.1", "nc: 4").classes == (Category(3, "3"),)


def test_missing_and_stray_label_files_are_reported(load, tmp_path):
    write_image(tmp_path / "images/deeper/b.png")
    write_text(tmp_path / "labels/c.txt", "0 0.5 0.5 0.1 0.1")
    split = load("")
    assert (names(split), contents(split)) == (["a.jpg", "b.png"], [[], []])
    assert repairs(split) == {
        "images without a label file taken as empty": ["b.png"],
        "label files without an image left out": ["c.txt"],
    }


CORNERS = "".join(f"0 0.0{n} 0.1 0.6 0.7\n" for n in range(5))
REFUSED = {
    "pixels": ("0 32 24 10 10", NAMES, r"a\.txt, line 1: .* looks like pixels"),
    "a score too": ("\n0 0.5 0.5 0.1 0.1 0.9", NAMES, r"a\.txt, line 2: has 6 values"),
    "classes from 1": ("2 0.5 0.5 0.1 0.1", NAMES, "the class is 2, but the named classes run from 0 to 1"),
    "a name for a number": ("cat 0.5 0.5 0.1 0.1", NAMES, "'cat', not a number"),
    "NaN": ("0 nan 0.5 0.1 0.1", NAMES, "'nan', not a number"),
    "corners": (CORNERS, NAMES, r"look like corners \(xyxy\), not a centre"),
    "another count": ("", NAMES + "nc: 3", "3 classes, and names 2"),
    "names by name": ("", "names: {cat: 0}", "names must be a list"),
    "nested names": ("", "names: " + "[" * 99 + "]" * 99, "nested over the limit"),
    "a missing folder": ("", NAMES + "val: valid/images", "'valid/images' is neither at"),
}


@pytest.mark.parametrize(("labels", "index", "cause"), REFUSED.values(), ids=REFUSED)
def test_an_ambiguous_file_is_refused_by_name(tmp_path, labels, index, cause):
    write_image(tmp_path / "images/a.jpg")
    write_text(tmp_path / "labels/a.txt", labels)
    write_text(tmp_path / "data.yaml", "train: images\n" + index)
    with pytest.raises(InputError, match=cause):
        load_training(DataSettings(str(tmp_path)))


def test_cocos_people_have_the_counts_that_their_makers_give(real_data):
    split = load_stored(DataSettings(str(real_data / "coco_people")), "val")
    labels = np.concatenate([example.labels for example in split.examples])
    assert (len(split.examples), len(split.classes), len(labels), (labels == 0).sum()) == (
        300,
        80,
        2721,
        1139,
    )

"""The rules that hold for every format: when a repair becomes a refusal, and what is never passed over."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import format_writers as write
from dataset_files import (
    BOXES,
    SIZE,
    load_all,
    load_scored,
    load_training,
    names,
    repairs,
    rounded,
    write_image,
    write_json,
    write_voc,
)
from format_writers import WRITERS, sample, write_text
from frcnn.data import files
from frcnn.data.files import FileFinder
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

every_format = pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)
# The others store points, which have no order.
ORDERED = [write.as_coco, write.as_voc, write.as_yolo, write.as_cvat, write.as_csv]


def scattered(count=20):
    """A box for each image, all different, in the lower right of it."""
    return [[("cat", 34 + n % 5, 26 + n // 5, 54 + n % 5, 42 + n // 5)] for n in range(count)]


def spoilt(change, count):
    return [[("cat", *change(*box[1:]))] if n < count else [box] for n, (box,) in enumerate(scattered())]


@pytest.mark.parametrize("writer", ORDERED, ids=lambda writer: writer.__name__)
def test_three_boxes_from_another_corner_are_repaired_and_eight_refused(tmp_path, writer):
    def backwards(x1, y1, x2, y2):
        return (x2 - 1, y1, x1 + 1, y2) if writer is write.as_voc else (x2, y1, x1, y2)

    writer(tmp_path, sample(tmp_path / "images", boxes=spoilt(backwards, 3)))
    assert sorted(rounded(load_all(tmp_path))) == sorted(scattered())
    writer(tmp_path, sample(tmp_path / "images", boxes=spoilt(backwards, 8)))
    with pytest.raises(InputError, match=r"8 of 20 boxes .* another order"):
        load_all(tmp_path)


@every_format
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda *box: [1.7 * x for x in box], "resized"),
        (lambda x1, y1, *_: (x1, y1, x1, y1), "(points|order)"),
    ],
)
def test_the_odd_box_is_left_out_and_many_are_refused(tmp_path, writer, change, cause):
    writer(tmp_path, sample(tmp_path / "images", boxes=spoilt(change, 2)))
    assert len(names(load_all(tmp_path))) == 20
    writer(tmp_path, sample(tmp_path / "images", boxes=spoilt(change, 8)))
    with pytest.raises(InputError, match=f"8 of 20 boxes .* {cause}"):
        load_all(tmp_path)


@every_format
def test_objects_that_the_border_cuts_are_no_misreading(tmp_path, writer):
    writer(
        tmp_path, sample(tmp_path / "images", boxes=spoilt(lambda x1, y1, x2, y2: (x1, y1, x2, y2 + 9), 20))
    )
    assert {boxes[0][4] for boxes in rounded(load_all(tmp_path))} == {SIZE[0]}


@every_format
def test_a_box_that_is_written_twice_is_one_object_and_case_makes_no_class(tmp_path, writer):
    cat, dog = BOXES[0]
    boxes = [[cat, cat, dog, ("Dog", *dog[1:])], *BOXES[1:]]
    writer(tmp_path, sample(tmp_path / "images", boxes=boxes))
    split = load_all(tmp_path, classes=("CAT", "dog"))
    assert rounded(split) == BOXES and [name for _, name in split.classes] in (["cat", "dog"], ["dog", "cat"])
    assert len(repairs(split)["repeated boxes merged"]) == 2
    assert rounded(load_all(tmp_path, merge_duplicates=False)) == boxes


def test_case_is_matched_across_splits_but_not_in_letters(tmp_path):
    box = (1, 2, 11, 12)
    write_voc(tmp_path / "train", tmp_path / "train", "a", [[("cat", *box)], [("a", *box)], [("A", *box)]])
    write_voc(tmp_path / "val", tmp_path / "val", "b", [[("CAT", *box)], [("A", *box)]])
    train, val = load_training(DataSettings(str(tmp_path)))
    assert [name for _, name in train.classes] == [name for _, name in val.classes] == ["A", "a", "cat"]
    assert rounded(val) == [[("cat", *box)], [("A", *box)]]


@pytest.mark.parametrize("writer", WRITERS[:-1], ids=lambda writer: writer.__name__)
@pytest.mark.parametrize("folder", ["test", "Test_Images"])
def test_a_test_folder_is_not_trained_on_and_can_be_scored(tmp_path, writer, folder):
    images = sample(tmp_path / "images", boxes=scattered(6))
    inside = sample(tmp_path / "images" / folder, "t", scattered(3))
    writer(tmp_path, images + [(f"{folder}/{file}", *rest) for file, *rest in inside])
    settings = DataSettings(str(tmp_path))
    train, val = load_training(settings)
    assert sorted(names(train) + names(val)) == [f"a{n}.jpg" for n in range(6)]
    assert any("in a test folder left out: 3" in note for note in train.notes)
    assert names(load_scored(settings, "test", train.classes)) == ["t0.jpg", "t1.jpg", "t2.jpg"]


def test_a_folder_that_is_only_called_like_a_test_is_trained_on(tmp_path):
    images = sample(tmp_path / "images") + [
        (f"test_tubes/{file}", *rest) for file, *rest in sample(tmp_path / "images/test_tubes", "t")
    ]
    write.as_coco(tmp_path, images)
    assert len(names(load_all(tmp_path))) == 6


def test_parts_that_training_leaves_alone_are_named(tmp_path):
    for name, prefix in (("train", "a"), ("val", "b"), ("night", "c")):
        write.as_csv(tmp_path / "all", sample(tmp_path / "images", prefix))
        (tmp_path / "all/_annotations.csv").rename(tmp_path / f"{name}.csv")
    write_image(tmp_path / "test/unlabelled.jpg")
    notes = " ".join(load_training(DataSettings(str(tmp_path)))[1].notes)
    assert "Not trained on or scored: night." in notes and "test/ is taken for test images" in notes


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_called_one(tmp_path, kind):
    write_voc(tmp_path / "source", tmp_path / "source")
    archive = shutil.make_archive(tmp_path / "download/pets", kind, tmp_path / "source")
    disguised = shutil.copy(archive, tmp_path / "pets.json")
    for path in (archive, tmp_path / "download", disguised):
        with pytest.raises(InputError, match=r"pets\.\S+ is an archive: unpack it"):
            load_all(path)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("pets.csv", "a.jpg,1,2,3,4,cat\n", r"pets\.csv: found no header .* 'a\.jpg,1,2,3,4,cat'"),
        ("pets.json", '[{"image": "a.jpg", "annotations": []}]', r"pets\.json: .* an object with 'image'"),
        ("pets.xlsx", "PK", r"pets\.xlsx is a spreadsheet"),
        ("pets.txt", "a.jpg cat 1 2 3 4", r"pets\.txt is not in one of those formats"),
    ],
)
def test_a_refusal_names_the_file_that_was_seen(tmp_path, name, text, said):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / name, text)
    with pytest.raises(InputError, match=said):
        load_all(tmp_path)


@pytest.mark.parametrize(
    ("name", "start", "gigabytes", "said"),
    [
        ("a.json", '{"shapes": [', 3, "over the limit of 64 MiB"),
        ("a.json", '{"images": [', 3, "more memory than this process may have"),
        ("a.json", '{"images": [', 9, "over the limit of 8,192 MiB"),
        ("a.json", '[{"from_name": ', 3, "over the limit of 1,024 MiB"),
        ("a.xml", "<annotation>", 3, "over the limit of 64 MiB"),
        ("a.xml", "<annotations>", 3, "over the limit of 1,024 MiB"),
        ("a.csv", "filename,class,xmin,ymin,xmax,ymax\n", 3, "over the limit of 1,024 MiB"),
        ("a.txt", "0 0.5 0.5 0.1 0.1\n", 3, "over the limit of 64 MiB"),
    ],
)
def test_limits_hold_under_a_cap_on_memory(tmp_path, name, start, gigabytes, said):
    write_image(tmp_path / "a.jpg")
    with write_text(tmp_path / name, start).open("ab") as file:
        file.truncate(gigabytes << 30)
    code = (
        "import resource, sys; from frcnn.data.splits import load_stored, DataSettings; "
        "resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)); "
        "load_stored(DataSettings(sys.argv[1]), 'all')"
    )
    error = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True).stderr
    assert error.splitlines()[-1].startswith("frcnn.errors.InputError") and said in error


def test_files_of_one_name_are_each_looked_at_a_few_times(tmp_path, monkeypatch):
    for clip in range(200):
        write_json(tmp_path / f"clip{clip}/frame.jpg", 0)
    looks = []
    original = files.folded
    monkeypatch.setattr(files, "folded", lambda name: looks.append(name) or original(name))
    finder = FileFinder(tmp_path, {".jpg"})
    for clip in np.random.default_rng(0).permutation(200):
        assert finder.find(f"D:/labels/Clip{clip}/frame") == tmp_path / f"clip{clip}/frame.jpg"
    assert len(looks) == 400
    with pytest.raises(InputError, match=r"could be any of .* and 197 more"):
        finder.find("frame.jpg")


def test_images_that_were_shrunk_a_little_are_told_by_the_sides_that_boxes_leave(tmp_path):
    write.as_csv(
        tmp_path, sample(tmp_path / "images", boxes=spoilt(lambda *box: [1.25 * x for x in box], 20))
    )
    with pytest.raises(InputError, match=r"pass the right or the lower border.* resized"):
        load_all(tmp_path)


@pytest.mark.parametrize("others", [[], ["valid"]])
def test_a_test_folder_is_not_trained_on_for_want_of_another(tmp_path, others):
    for name in ["test_set", *others]:
        write_voc(tmp_path / name, tmp_path / name, name)
    with pytest.raises(InputError, match="has no split 'train'"):
        load_training(DataSettings(str(tmp_path)))


def test_full_body_boxes_pass_the_lower_border_and_now_and_then_another(tmp_path):
    boxes = spoilt(lambda x1, y1, x2, y2: (x1, y1, x2, y2 + 14), 20)
    boxes[0] = [("cat", 50, 20, 70, 56)]
    write.as_csv(tmp_path, sample(tmp_path / "images", boxes=boxes))
    assert {on_image[0][4] for on_image in rounded(load_all(tmp_path))} == {SIZE[0]}

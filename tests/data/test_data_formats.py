"""What holds for every format, and the particulars of LabelMe, CVAT and CSV."""

import json
import re

import pytest

import format_writers as write
from dataset_files import (
    BOXES,
    SIZE,
    contents,
    load_all,
    load_training,
    names,
    repairs,
    rounded,
    write_image,
    write_json,
)
from format_writers import WRITERS, sample, write_text
from frcnn.data.listing import read_annotations
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

every_format = pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)


@every_format
def test_bccd_has_the_same_boxes_in_every_format(real_data, tmp_path, writer):
    peer = json.loads((real_data.parent / "peers/bccd_test.json").read_text())
    classes = {row["id"]: row["name"] for row in peer["categories"]}
    boxes = {row["id"]: [] for row in peer["images"]}
    for row in peer["annotations"]:
        x, y, width, height = row["bbox"]
        boxes[row["image_id"]].append((classes[row["category_id"]], x, y, x + width, y + height))
    images = sorted((i["file_name"], (i["height"], i["width"]), boxes[i["id"]]) for i in peer["images"])
    (tmp_path / "images").mkdir()
    for file, *_ in images:
        (tmp_path / "images" / file).symlink_to(real_data / "bccd/JPEGImages" / file)
    writer(tmp_path, images)
    split = load_all(tmp_path)
    assert len(images) == 72 and names(split) == [file for file, *_ in images]
    assert rounded(split) == [on_image for *_, on_image in images]


@every_format
def test_a_folder_for_each_split_and_a_run_among_them(tmp_path, writer):
    for name, prefix in (("train", "a"), ("valid", "b")):
        writer(tmp_path / name, sample(tmp_path / name / "images", prefix))
    write_json(tmp_path / "runs/first/detections.json", [])
    train, val = load_training(DataSettings(str(tmp_path)))
    assert rounded(train) == rounded(val) == BOXES
    assert (names(train)[0], names(val)[0], val.name) == ("a0.jpg", "b0.jpg", "valid")


@pytest.mark.parametrize("writer", [w for w in WRITERS if w is not write.as_ultralytics])
@pytest.mark.parametrize("line", ["{0}", "images\\{0}.jpg", "./images/{0}.jpg ./annotations/{0}.xml"])
def test_lists_at_the_top_divide_a_dataset(tmp_path, writer, line):
    writer(tmp_path, sample(tmp_path / "images", "a b", BOXES * 2))
    for name, numbers in (("train", (0, 2, 3)), ("valid", (4, 1))):
        write_text(tmp_path / f"{name}.txt", "".join(line.format(f"a b{n}") + "\r\n" for n in numbers))
    train, val = load_training(DataSettings(str(tmp_path)))
    assert (names(train), names(val)) == (["a b0.jpg", "a b2.jpg", "a b3.jpg"], ["a b1.jpg", "a b4.jpg"])
    assert (rounded(train), rounded(val)) == ([BOXES[0], [], BOXES[0]], [BOXES[1]] * 2)


def test_without_a_training_list_what_is_in_no_list_is_trained_on(tmp_path):
    write.as_voc(tmp_path, sample(tmp_path / "images"))
    write_text(tmp_path / "val.txt", "a1\n")
    write_text(tmp_path / "test.txt", "a2\n")
    assert list(map(names, load_training(DataSettings(str(tmp_path))))) == [["a0.jpg"], ["a1.jpg"]]
    write_text(tmp_path / "val.txt", "a1\na7\n")
    with pytest.raises(InputError, match=r"val\.txt: no image in .* for a7"):
        load_training(DataSettings(str(tmp_path)))


@pytest.mark.parametrize(
    ("writer", "path"),
    [
        (write.as_yolo, "labels"),
        (write.as_ultralytics, "data.yaml"),
        (write.as_labelme, "annotations"),
        (write.as_cvat, "annotations.xml"),
        (write.as_csv, "_annotations.csv"),
    ],
)
def test_an_explicit_path_is_read_by_its_contents(tmp_path, writer, path):
    writer(tmp_path, sample(tmp_path / "images"))
    assert rounded(load_all(tmp_path, train_annotations=str(tmp_path / path))) == BOXES


@pytest.mark.parametrize("writer", WRITERS[2:])
def test_coco_comes_before_a_converted_copy_and_other_json_does_not(tmp_path, writer):
    images = sample(tmp_path / "images")
    writer(tmp_path, images)
    write_json(tmp_path / "notes.json", {"categories": [{"id": 0, "name": "cat"}], "info": {}})
    assert rounded(load_all(tmp_path)) == BOXES
    write.as_coco(tmp_path, images[:1])
    assert rounded(load_all(tmp_path)) == BOXES[:1]


def test_labelme_shapes_become_their_boxes(tmp_path):
    def shape(kind, *points, label="cat", group=None):
        return {"label": label, "shape_type": kind, "points": points, "group_id": group}

    shapes = [
        shape("rectangle", (20, 30), (5, 8)),
        shape(None, (10, 2), (30, 9), (4, 20)),
        shape("circle", (20, 20), (23, 24)),
        shape("polygon", (1, 1), (5, 1), (3, 4), group=1),
        shape("polygon", (40, 30), (50, 30), (45, 44), group=1),
        shape("polygon", (2, 2), (6, 2), (4, 5), group=1, label="dog"),
        shape("point", (7, 7), label="eye"),
    ]
    write_json(tmp_path / "a.json", write.labelme_file("renamed.jpg", SIZE, shapes))
    write_json(tmp_path / "runs/first/run.json", {"format": 1})
    for name in ("a.jpg", "b.jpg"):
        write_image(tmp_path / name)
    split = load_all(tmp_path)
    cats = [("cat", *box) for box in ((5, 8, 20, 30), (4, 2, 30, 20), (15, 15, 25, 25), (1, 1, 50, 44))]
    assert contents(split) == [[*cats, ("dog", 2, 2, 6, 5)]]
    assert repairs(split)["images without a JSON file left out"] == ["b.jpg"]
    assert repairs(split)["points, lines and _background_ regions left out"] == ["shapes[6] of a.json"]
    assert len(read_annotations(tmp_path / "a.json").objects) == 5
    write_text(tmp_path / "b.json", "{")
    with pytest.raises(InputError, match=r"b\.json: not valid JSON"):
        load_all(tmp_path)


def test_cvat_shapes_become_their_boxes(tmp_path):
    shapes = """<box label="cat" xtl="10" ytl="20" xbr="40" ybr="30" rotation="90.00"/>
        <polygon label="cat" points="10.0,2.0;30.0,9.0;4.0,20.0"/>
        <ellipse label="cat" cx="30" cy="20" rx="7" ry="1" rotation="45"/>
        <mask label="cat" rle="0, 12" left="5" top="6" width="4" height="3"/>
        <tag label="indoors"/>"""
    write_image(tmp_path / "images/a.jpg")
    write_text(tmp_path / "annotations.xml", write.cvat_file(write.cvat_image("a.jpg", SIZE, shapes)))
    split = load_all(tmp_path)
    boxes = [(20, 10, 30, 40), (4, 2, 30, 20), (25, 15, 35, 25), (5, 6, 9, 9)]
    assert rounded(split) == [[("cat", *box) for box in boxes]] and "tags" in split.notes[0]
    write_text(tmp_path / "annotations.xml", write.cvat_file('<track id="0" label="cat"/>'))
    with pytest.raises(InputError, match="Export it from CVAT as 'CVAT for images'"):
        load_all(tmp_path)


def test_the_subsets_of_a_cvat_project_are_its_splits(tmp_path):
    parts = {"Train": BOXES, "Validation": BOXES[1:]}
    body = [
        write.cvat_images(sample(tmp_path / "images" / s, s[0], b), f' subset="{s}"')
        for s, b in parts.items()
    ]
    write_text(tmp_path / "annotations.xml", write.cvat_file("".join(body)))
    splits = load_training(DataSettings(str(tmp_path)))
    assert {split.name: contents(split) for split in splits} == parts
    assert splits[1].examples[0].source == tmp_path / "images/Validation/V0.jpg"


TABLE = write.csv_text([(f"a{n}.jpg", SIZE, boxes) for n, boxes in enumerate(BOXES)])
LINES = TABLE.splitlines()
SPREADSHEETS = {
    "Excel's UTF-8": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons and decimal commas": re.sub(r";(\d+)", r";\1,00", TABLE.replace(",", ";")),
    "three decimals": re.sub(r",(\d+)", r",\1.000", TABLE),
    "tabs": TABLE.replace(",", "\t"),
    "a separator line": "sep=;\n" + TABLE.replace(",", ";"),
    "a title and blank rows": "Pets,,,,,,,\n\n" + ",,\n,,,,,,,\n".join(LINES),
    "every cell quoted": "\n".join('"' + line.replace(",", '", "') + '"' for line in LINES),
    "an index and another order": "\n".join(
        f"{n or ''}," + ",".join(line.split(",")[::-1]) for n, line in enumerate(LINES)
    ),
    "a header in words": TABLE.replace("filename", "File Name")
    .replace("class", "Label")
    .replace("xm", "X_M"),
    "two files joined": "\n".join([*LINES[:2], LINES[0], *LINES[2:]]),
    "no sizes": TABLE.replace("width,height,", "").replace("64,48,", ""),
}


@pytest.fixture
def load_table(tmp_path):
    sample(tmp_path)

    def load(text):
        write_text(tmp_path / "labels.csv", text)
        return load_all(tmp_path)

    return load


@pytest.mark.parametrize("text", SPREADSHEETS.values(), ids=SPREADSHEETS)
def test_a_table_as_spreadsheets_save_it(load_table, text):
    assert contents(load_table(text)) == BOXES


REFUSED = {
    "thousands or decimals": (
        LINES[0] + '\na0.jpg,"1,920",1080,cat,4,6,"1,234",36',
        "line 2: xmax is '1,234', which",
    ),
    "a bare decimal comma": (TABLE.replace(",36", ",36,5"), "line 2: has more cells"),
    "the box's size": (
        TABLE.replace("64,48,dog,30", "30,10,dog,30"),
        "line 3: .* the image's, not the box's",
    ),
    "no class": (TABLE.replace("cat", ""), "line 2: class is missing"),
    "a short row": (TABLE.replace(",36", ""), "line 2: ymax is missing"),
    "a missing column": (TABLE.replace("class", "kind"), "no header with the columns"),
    "an open quote": (TABLE.replace("cat", '"cat'), "not valid CSV"),
    "UTF-16": (TABLE.encode("utf-16"), "Save it as UTF-8"),
    "sides for corners": (
        LINES[0] + "\na0.jpg,,,cat,30,6,9,20\na1.jpg,,,cat,9,25,40,20",
        "a width and a height",
    ),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_an_ambiguous_table_is_refused_by_line(load_table, text, cause):
    with pytest.raises(InputError, match=rf"labels\.csv.*{cause}"):
        load_table(text)


@pytest.mark.parametrize("written", ["1 234,5", "1\u202f234.5", "1,234.5", "1.234,5"])
def test_thousands_that_can_mean_nothing_else(tmp_path, written):
    table = write_text(tmp_path / "a.csv", f'{LINES[0]}\na.jpg,1.920,"1,080",cat,4,6,"{written}",36')
    annotations = read_annotations(table)
    assert (annotations.images[0].size, annotations.objects["bbox"].tolist()) == (
        (1080, 1920),
        [[4, 6, 1230.5, 30]],
    )


def test_names_that_look_alike_are_pointed_out(load_table):
    split = load_table(TABLE.replace("dog", "dog.", 1))
    assert repairs(split) == {"classes whose names look alike kept apart": ["'dog' and 'dog.'"]}


def test_the_tables_of_tensorflows_tutorial(tmp_path):
    for name, prefix in (("train", "a"), ("val", "b")):
        write_text(
            tmp_path / f"data/{name}_labels.csv", write.csv_text(sample(tmp_path / "images" / name, prefix))
        )
    assert list(map(contents, load_training(DataSettings(str(tmp_path))))) == [BOXES, BOXES]
    write_text(tmp_path / "data/val_labels.csv", "lost")
    with pytest.raises(InputError, match=r"val_labels\.csv: found no header"):
        load_training(DataSettings(str(tmp_path)))

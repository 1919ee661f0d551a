"""COCO files as labelling tools and scripts write them."""

import json

import pytest

from dataset_files import BOXES, coco, contents, load_all, repairs, write_coco, write_json
from frcnn.data.formats.parsing import MAX_JSON_BYTES
from frcnn.data.listing import read_annotations
from frcnn.data.records import Category
from frcnn.errors import InputError


@pytest.fixture
def load(tmp_path):
    """Loads the given contents over the images of the clean file."""
    path = write_coco(tmp_path / "annotations.json", tmp_path / "images", coco())

    def load(data):
        path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        return load_all(tmp_path)

    return load


def changed(**changes):
    """The clean file, with the fields of each record of a list set by a function of the record."""
    data = coco()
    for key, change in changes.items():
        data[key] = [row | change(row) for row in data[key]]
    return data


def without(key, *fields):
    data = coco()
    data[key] = [{field: value for field, value in row.items() if field not in fields} for row in data[key]]
    return data


def extended(key, *rows):
    data = coco()
    data[key] += rows
    return data


def test_a_clean_file_needs_no_repair(load):
    split = load(coco())
    assert contents(split) == BOXES
    assert split.classes == (Category(3, "cat"), Category(7, "dog"))
    assert [example.id for example in split.examples] == [10, 20, 30]
    assert split.notes == ()


def dragged(row):
    x, y, width, height = row["bbox"]
    return {
        "bbox": [x + width, y + height, -width, -height] if row["id"] > 1 else [x + width, y, -width, height]
    }


FAULTS = {
    "dragged from another corner": (changed(annotations=dragged), "right way round: 3"),
    "annotation ids from 0": (changed(annotations=lambda a: {"id": a["id"] - 1}), "renumbered: 1"),
    "repeated annotation ids": (changed(annotations=lambda a: {"id": 5}), "renumbered: 2"),
    "text annotation ids": (changed(annotations=lambda a: {"id": f"x{a['id']}"}), "renumbered: 3"),
    "text image ids on one side": (changed(annotations=lambda a: {"image_id": str(a["image_id"])}), "text"),
    "padded image ids": (changed(images=lambda i: {"id": f"{i['id']:06}"}), "text and numbers: 3"),
    "no annotation id": (without("annotations", "id"), "renumbered: 3"),
    "no area": (without("annotations", "area"), "areas taken from the box: 3"),
    "area 0": (changed(annotations=lambda a: {"area": 0}), "areas taken from the box: 3"),
    "no iscrowd": (without("annotations", "iscrowd"), "iscrowd taken as 0: 3"),
    "no size": (without("images", "width", "height"), "without a stated size accepted: 3"),
    "null size": (changed(images=lambda i: {"width": None, "height": None}), "without a stated size"),
    "repeated image": (extended("images", coco()["images"][0]), "repeated images merged: 1"),
    "repeated category": (extended("categories", {"id": 3, "name": "cat"}), "merged by name: 1"),
    "background": (extended("categories", {"id": 0, "name": "__background__"}), "left out: 1"),
    "backslashes": (changed(images=lambda i: {"file_name": "images\\" + i["file_name"]}), "another name"),
    "another computer": (
        changed(images=lambda i: {"file_name": "C:\\Zoë\\" + i["file_name"]}),
        "another name",
    ),
    "absolute": (changed(images=lambda i: {"file_name": "/home/z/" + i["file_name"]}), "another name"),
    "upper case": (changed(images=lambda i: {"file_name": i["file_name"].replace("jpg", "JPG")}), "another"),
}


@pytest.mark.parametrize(("data", "note"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_repaired_and_reported(load, data, note):
    split = load(data)
    assert contents(split) == BOXES
    assert split.classes == (Category(3, "cat"), Category(7, "dog"))
    assert [area for example in split.examples for area in example.truth["area"]] == [600, 300, 100]
    assert len(split.notes) == 1
    assert note in split.notes[0]


SPELLINGS = {
    "BOM and CRLF": json.dumps(coco(), indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": json.dumps(coco()).encode("utf-16"),
    "area in a list": changed(annotations=lambda a: {"area": [a["area"]]}),
    "no info": {key: value for key, value in coco().items() if key != "info"},
    "numbers as text": changed(annotations=lambda a: {"bbox": list(map(str, a["bbox"])), "iscrowd": "0"}),
    "ids as floats": changed(
        annotations=lambda a: {key: float(a[key]) for key in ("image_id", "category_id")}
    ),
    "text category ids": changed(annotations=lambda a: {"category_id": str(a["category_id"])}),
    "spaces around names": changed(categories=lambda c: {"name": f" {c['name']}\u00a0"}),
    "a BOM inside a name": changed(categories=lambda c: {"name": f"\ufeff{c['name']}"}),
    "NaN in a field that is not read": changed(annotations=lambda a: {"depth": float("nan")}),
    "annotations in any order": coco() | {"annotations": [coco()["annotations"][n] for n in (2, 0, 1)]},
}


@pytest.mark.parametrize("data", SPELLINGS.values(), ids=SPELLINGS)
def test_another_spelling_reads_the_same(load, data):
    assert contents(load(data)) == BOXES


def test_a_real_class_may_have_id_0(load):
    data = changed(
        categories=lambda c: {"id": c["id"] - 3}, annotations=lambda a: {"category_id": a["category_id"] - 3}
    )
    split = load(data)
    assert split.classes == (Category(0, "cat"), Category(4, "dog"))
    assert contents(split) == BOXES


def test_only_unused_parents_are_dropped(load):
    data = changed(categories=lambda c: {"supercategory": "pets" if c["name"] == "cat" else "cat"})
    data["categories"] += [{"id": 0, "name": "pets"}, {"id": 9, "name": "eel", "supercategory": "eel"}]
    assert [name for _, name in load(data).classes] == ["cat", "dog", "eel"]


def test_a_parent_named_like_a_class_does_not_lend_it_its_id(load):
    data = coco()
    data["categories"].insert(0, {"id": 0, "name": "dog"})
    split = load(data)
    assert dict(split.classes) == {3: "cat", 7: "dog"}
    assert contents(split) == BOXES


def test_boxes_are_clipped_for_training_but_not_for_scoring(load):
    stray = [[-5, 40, 15, 20], [70, 0, 5, 5], [5, 5, 0, 9], [-1, -1, -1, -1]]
    template = {"image_id": 30, "category_id": 3, "area": 9, "iscrowd": 0}
    split = load(extended("annotations", *(template | {"id": 9 + n, "bbox": b} for n, b in enumerate(stray))))
    assert contents(split)[2] == [("cat", 0, 40, 10, 48)]
    assert split.examples[2].truth["bbox"].tolist() == stray[:2]
    assert repairs(split) == {
        "empty boxes dropped": ["annotations[5] on a2.jpg", "annotations[6] on a2.jpg"],
        "boxes past the border clipped for training": ["annotations[3] on a2.jpg"],
        "boxes outside the image left out of training": ["annotations[4] on a2.jpg"],
    }


def test_crowds_are_marked(load):
    split = load(changed(annotations=lambda a: {"iscrowd": a["id"] == 2}))
    assert split.examples[0].crowd.tolist() == [False, True]


def test_an_ignored_box_is_a_crowd_region(load):
    split = load(changed(annotations=lambda a: {"ignore": int(a["id"] == 2)}))
    assert split.examples[0].crowd.tolist() == split.examples[0].truth["crowd"].tolist() == [False, True]
    assert repairs(split) == {"boxes marked `ignore` taken as crowd regions": ["annotations[1]"]}


def test_2000_objects_in_one_image(load):
    grid = [("cat", x, y, x + 1, y + 1) for x in range(50) for y in range(40)]
    assert contents(load(coco(boxes=[grid]))) == [grid]


def as_corners(boxes, **extra):
    data = coco(boxes=[[("cat", *box) for box in boxes]])
    for row, box in zip(data["annotations"], boxes, strict=True):
        row.update(bbox=list(box), **extra)
    return data


FAR = [(30, 20, 60, 40), (40, 30, 50, 45), (2, 2, 9, 9)]
REFUSED = {
    "corners": (as_corners(FAR, area=None), r"corners \(xyxy\).*2 of 3"),
    "corners, with no stated size": (
        as_corners(FAR, area=None) | {"images": [{"id": 10, "file_name": "a0.jpg"}]},
        "xyxy",
    ),
    "corners that fit either way": (as_corners([(2, 2, 9, 9), (5, 5, 20, 15)]), "xyxy.*every area"),
    "fractions": (
        changed(annotations=lambda a: {"bbox": [v / 64 for v in a["bbox"]]}),
        "fractions from 0 to 1",
    ),
    "one id for two images": (
        changed(images=lambda i: {"id": 10}),
        r"images\[1\] repeats id 10.*a0.jpg.*a1.jpg",
    ),
    "one id for two classes": (changed(categories=lambda c: {"id": 3}), r"categories\[1\].*'cat' or 'dog'"),
    "unknown image": (changed(annotations=lambda a: {"image_id": 11}), r"annotations\[0\] has image_id 11"),
    "unknown class": (
        changed(annotations=lambda a: {"category_id": 0}),
        r"annotations\[0\] has category_id 0",
    ),
    "nothing but crowds": (changed(annotations=lambda a: {"iscrowd": 1}), "all 3 boxes are marked iscrowd"),
    "no name": (changed(categories=lambda c: {"name": " "}), r"categories\[0\].name is empty"),
    "no bbox": (without("annotations", "bbox"), r"annotations\[0\].bbox is missing"),
    "three numbers": (
        changed(annotations=lambda a: {"bbox": [1, 2, 3]}),
        r"annotations\[0\].bbox is \[1, 2, 3\]",
    ),
    "NaN": (changed(annotations=lambda a: {"bbox": [1, float("nan"), 3, 4]}), r"\[0\].bbox\[1\] is nan"),
    "another size": (
        changed(images=lambda i: {"width": 128}),
        "a0.jpg is 64 x 48 but is annotated as 128 x 48",
    ),
    "a results file": ([{"image_id": 1}], "expected COCO annotations"),
    "another tool's JSON": ({"regions": []}, "expected COCO annotations"),
    "cut short": (json.dumps(coco()).encode()[:99], "not valid JSON.*line 1"),
    "Latin-1": (json.dumps(coco("é"), ensure_ascii=False).encode("latin-1"), "UTF-8"),
    "empty": (b"", "the file is empty"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_an_ambiguous_file_is_refused_by_name(load, data, cause):
    with pytest.raises(InputError, match=f"(?s)annotations.json: .*{cause}"):
        load(data)


def test_large_objects_near_the_origin_are_not_taken_for_corners(load):
    boxes = [[("cat", 2, 3, 50, 40), ("dog", 5, 1, 60, 45), ("dog", 0, 0, 64, 48)]]
    assert contents(load(coco(boxes=boxes))) == boxes


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    path = write_json(tmp_path / "huge.json", {})
    with path.open("r+b") as file:
        file.truncate(MAX_JSON_BYTES + 2**20)  # sparse, so it takes no room
    with pytest.raises(InputError, match="8,193 MiB is over the limit of 8,192 MiB"):
        read_annotations(path)

"""Pascal VOC files as people have them."""

import json

import numpy as np
import pytest

from dataset_files import (
    BOXES,
    contents,
    load_all,
    names,
    repairs,
    voc_object,
    voc_xml,
    write_image,
    write_voc,
)
from frcnn.data.splits import load_stored
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

CAT = voc_object("cat", 5, 7, 24, 36)
HAND = (
    "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
)


@pytest.fixture
def load(tmp_path):
    write_image(tmp_path / "a.jpg")

    def load(xml):
        (tmp_path / "a.xml").write_bytes(xml if isinstance(xml, bytes) else xml.encode())
        return load_all(tmp_path)

    return load


SPELLINGS = {
    "a comment in a name": voc_xml("a.jpg", [voc_object("c<!-- ? -->at", 5, 7, 24, 36)]),
    "clean": voc_xml("a.jpg", [CAT]),
    "BOM and CRLF": voc_xml("a.jpg", [CAT]).replace("\n", "\r\n").encode("utf-8-sig"),
    "decimals": voc_xml("a.jpg", [voc_object("cat", "5.0", " 7.00 ", "2.4e1", 36)]),
    "spaces around the name": voc_xml("a.jpg", [voc_object("\n  cat ", 5, 7, 24, 36)]),
    "empty difficult": voc_xml("a.jpg", [voc_object("cat", 5, 7, 24, 36, "<difficult/>")]),
    "a part before the box": voc_xml("a.jpg", [voc_object("cat", 5, 7, 24, 36, HAND)]),
    "stale filename": voc_xml("IMG_0001.png", [CAT]),
    "filename without extension": voc_xml("a", [CAT]),
    "empty filename": voc_xml("", [CAT]),
    "no size": voc_xml("a.jpg", [CAT], size=None),
    "size 0": voc_xml("a.jpg", [CAT], size=(0, 0)),
}


@pytest.mark.parametrize("xml", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_reads_the_same(load, xml):
    split = load(xml)
    assert contents(split) == [[("cat", 4, 6, 24, 36)]]
    assert (names(split), split.examples[0].id, split.examples[0].size) == (["a.jpg"], "a", (48, 64))
    assert not split.examples[0].truth["difficult"].any()


def test_a_stale_filename_does_not_lead_to_another_image(load, tmp_path):
    write_image(tmp_path / "b.jpg")
    split = load(voc_xml("b.jpg", [CAT]))
    assert names(split) == ["a.jpg"]
    assert repairs(split)["images without an XML file left out"] == ["b.jpg"]


def test_the_filename_serves_when_no_image_has_the_name_of_the_xml(tmp_path):
    write_image(tmp_path / "photo.png")
    (tmp_path / "17.xml").write_text(voc_xml("photo.png", [CAT]))
    assert names(load_all(tmp_path)) == ["photo.png"]


def test_a_missing_image_is_not_replaced_by_that_of_a_stale_filename(load, tmp_path):
    (tmp_path / "b.xml").write_text(voc_xml("a.jpg", [CAT]))
    with pytest.raises(InputError, match=r"'a' .* and 'b' .* both lead to"):
        load(voc_xml("a.jpg", [CAT]))


def test_edges_and_stray_clicks(load):
    boxes = [(0, 0, 10, 10), (1, 1, 64, 48), (60.5, 2, 70, 9), (8, 8, 8, 20), (30, 9, 20, 19)]
    split = load(voc_xml("a.jpg", [voc_object("cat", *box) for box in boxes]))
    assert split.examples[0].boxes.tolist() == [
        [0, 0, 10, 10],
        [0, 0, 64, 48],
        [59.5, 1, 64, 9],
        [19, 8, 30, 19],
    ]
    assert repairs(split) == {
        "xmin or ymin below 1 read as the border": ["object 1 of a.xml"],
        "empty boxes dropped": ["object 4 of a.xml"],
        "boxes dragged from another corner put the right way round": ["object 5 of a.xml"],
        "boxes past the border clipped for training": ["object 3 of a.xml"],
    }


def test_difficult_is_read(load):
    split = load(voc_xml("a.jpg", [CAT, voc_object("cat", 2, 2, 9, 9, "<difficult>1</difficult>")]))
    assert split.examples[0].truth["difficult"].tolist() == [False, True]


def test_accents_match_in_either_unicode_form(load):
    split = load(voc_xml("a.jpg", [voc_object(name, 5, 7, 24, 36) for name in ("caf\u00e9", "cafe\u0301")]))
    assert [name for _, name in split.classes] == ["café"]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("gb2312", "猫"), ("Shift_JIS", "ねこ"), ("utf8", "猫"), ("windows-1251", "кот"), ("UTF-16", "é")],
)
def test_the_declared_encoding_is_used(load, encoding, name):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>' + voc_xml("a.jpg", [voc_object(name, 5, 7, 24, 36)])
    assert contents(load(xml.encode(encoding))) == [[(name, 4, 6, 24, 36)]]


def test_sides_are_told_from_corners_that_were_dragged_backwards(load):
    sides = [(3, 2, 20, 20), (40, 30, 20, 15), (30, 5, 12, 30)]
    with pytest.raises(InputError, match=r"a width and a height: 2 of 3.*object 2 of a\.xml"):
        load(voc_xml("a.jpg", [voc_object("cat", *box) for box in sides], size=None))
    dragged = [(24, 36, 5, 7), (60, 11, 31, 20), (31, 45, 60, 21)]
    split = load(voc_xml("a.jpg", [voc_object("cat", *box) for box in dragged]))
    assert split.examples[0].boxes.tolist() == [[4, 6, 24, 36], [30, 10, 60, 20], [30, 20, 60, 45]]


REFUSED = {
    "an entity from a file": (
        '<!DOCTYPE a [<!ENTITY c SYSTEM "a.jpg">]>' + voc_xml("a.jpg", [CAT.replace("cat", "&c;")]),
        "entities",
    ),
    "entity": (
        '<!DOCTYPE a [<!ENTITY c "cat">]>' + voc_xml("a.jpg", [CAT.replace("cat", "&c;")]),
        "entities",
    ),
    "cut short": (voc_xml("a.jpg", [CAT])[:-9], "not valid XML.*line"),
    "another tool's XML": ("<dataset><image/></dataset>", "holds <dataset>"),
    "no name": (voc_xml("a.jpg", [CAT, voc_object("", 1, 1, 5, 5)]), "object 2 has no <name>"),
    "no box": (voc_xml("a.jpg", ["<object><name>cat</name></object>"]), "object 1: <bndbox> is missing"),
    "decimal comma": (
        voc_xml("a.jpg", [voc_object("cat", "1,500", 1, 5, 5)]),
        "object 1: .*'1,500', not a number",
    ),
    "NaN": (voc_xml("a.jpg", [voc_object("cat", 1, 1, "nan", 5)]), "xmax> is 'nan'"),
    "difficult": (
        voc_xml("a.jpg", [voc_object("cat", 1, 1, 5, 5, "<difficult>?</difficult>")]),
        "not 0 or 1",
    ),
}


@pytest.mark.parametrize(("xml", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_file_is_refused_by_name(load, xml, cause):
    with pytest.raises(InputError, match=f"a.xml: .*{cause}"):
        load(xml)


def test_fractions_are_refused(load):
    with pytest.raises(InputError, match=r"fractions from 0 to 1.*object 1 of a\.xml"):
        load(voc_xml("a.jpg", [voc_object("cat", 0.1, 0.2, 0.5, 0.9)]))


def test_a_list_saved_on_windows_with_spaces_and_extensions(tmp_path):
    listing = tmp_path / "ImageSets/Main/train.txt"
    write_voc(tmp_path / "Annotations", tmp_path / "JPEGImages", "é v1.", image_list=listing)
    listing.write_bytes("é v1.0 \r\n\r\nJPEGImages\\é v1.1.jpg\r\né v1.2\r\né v1.0".encode("utf-8-sig"))
    split = load_all(tmp_path)
    assert contents(split) == BOXES
    assert repairs(split) == {"repeated images merged": ["é v1.0"]}


def test_a_listed_image_without_xml_is_named(tmp_path):
    write_voc(
        tmp_path / "Annotations", tmp_path / "JPEGImages", image_list=tmp_path / "ImageSets/Main/train.txt"
    )
    (tmp_path / "Annotations/a1.xml").unlink()
    with pytest.raises(InputError, match=r"train\.txt: no XML file in .* for a1"):
        load_all(tmp_path)


@pytest.mark.parametrize("name", ["trainval", "test"])
def test_bccd_agrees_with_an_independent_conversion(real_data, name):
    peer = json.loads((real_data.parent / f"peers/bccd_{name}.json").read_text())
    classes = {category["id"]: category["name"] for category in peer["categories"]}
    files = {image["id"]: image["file_name"] for image in peer["images"]}
    expected = [(files[a["image_id"]], classes[a["category_id"]], a["bbox"]) for a in peer["annotations"]]
    split = load_stored(DataSettings(str(real_data / "bccd")), name)
    truth = np.concatenate([example.truth for example in split.examples])
    read = [
        (split.examples[o["image"]].name, split.classes[o["label"]].name, o["bbox"].tolist()) for o in truth
    ]
    assert sorted(read) == sorted(expected)

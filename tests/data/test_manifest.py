"""A manifest comes back as it was saved, and is checked against the data without parsing that again."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from dataset_files import BOXES, coco, contents, names, write_coco, write_image
from format_writers import WRITERS, sample
from frcnn.data import splits
from frcnn.data.identity import fingerprint
from frcnn.data.manifest import load_manifest
from frcnn.data.splits import found_again, read_manifest
from frcnn.settings.data import DataSettings


def saved(root):
    read_manifest(DataSettings(str(root))).save(root.parent / ".run/manifest.npz")
    return load_manifest(root.parent / ".run/manifest.npz")


def test_it_comes_back_whole(tmp_path):
    data = coco(boxes=BOXES * 3)
    data["annotations"][0] |= {"iscrowd": 1, "area": 7.5}
    data["annotations"][1]["bbox"][0] = -2.25
    write_coco(tmp_path / "data/all.json", tmp_path / "data", data)
    made, loaded = read_manifest(DataSettings(str(tmp_path / "data"))), saved(tmp_path / "data")
    for before, after in ((made.train, loaded.train), (made.val, loaded.val)):
        assert fingerprint(replace(after, fingerprint=None)) == fingerprint(before)
        assert (after.name, after.notes, after.classes) == (before.name, before.notes, before.classes)
        for one, other in zip(before.examples, after.examples, strict=True):
            for field in one.__slots__:
                np.testing.assert_equal(getattr(other, field), getattr(one, field), field)


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)
def test_untouched_data_is_not_read_again_and_an_edit_that_keeps_the_date_is_seen(
    tmp_path, monkeypatch, writer
):
    root = tmp_path / "data"
    writer(root, sample(root / "images", boxes=[BOXES[0]] * 5))
    manifest, settings = saved(root), DataSettings(str(root))
    with monkeypatch.context() as patch:
        patch.setattr(splits, "list_dataset", None)
        assert found_again(manifest, settings) is manifest
    dates = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    writer(root, sample(root / "images", boxes=[[("cat", 5, 6, 24, 36), BOXES[0][1]]] * 5))
    for path, date in dates.items():
        os.utime(path, ns=(date, date))
    assert found_again(manifest, settings) is None


def test_moved_data_keeps_its_roles_and_another_image_is_seen(tmp_path):
    write_coco(tmp_path / "data/all.json", tmp_path / "data", coco(boxes=[BOXES[0]] * 10))
    manifest = saved(tmp_path / "data")
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    found = found_again(manifest, DataSettings(str(moved)))
    assert names(found.val) == names(manifest.val) and contents(found.train) == contents(manifest.train)
    assert all(example.source.parent == moved for example in found.train.examples)
    assert found_again(manifest, DataSettings(str(moved), holdout_seed=1)) is None
    write_image(tmp_path / "other.jpg").replace(found.val.examples[0].source)
    assert found_again(manifest, DataSettings(str(moved))) is None

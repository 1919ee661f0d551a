"""The guard on what commands write."""

import shutil
from pathlib import Path

import pytest

from frcnn.disk.files import creating
from frcnn.disk.outputs import LEDGER, claim, claim_file, claim_new, claim_spare
from frcnn.errors import InputError


def write(folder, names, by="evaluate", **options):
    with claim(folder, names, by=by, **options):
        for name in names:
            (folder / name).write_text(by)


def test_a_command_replaces_its_own_files_and_no_others(tmp_path):
    (tmp_path / "b").write_text("mine")
    write(tmp_path, ["a"])
    write(tmp_path, ["a", "c"])
    with pytest.raises(InputError, match="b is not from an earlier evaluate"):
        write(tmp_path, ["a", "b"])
    with pytest.raises(InputError, match="a is not from an earlier detect"):
        write(tmp_path, ["a"], by="detect")
    assert [(tmp_path / name).read_text() for name in "abc"] == ["evaluate", "mine", "evaluate"]


def test_an_output_that_the_user_has_edited_is_theirs(tmp_path):
    write(tmp_path, ["report.md"])
    (tmp_path / "report.md").write_text("evaluate, with my notes")
    with pytest.raises(InputError, match="has been changed since"):
        claim(tmp_path, ["report.md"], by="evaluate")


def test_a_name_that_was_claimed_and_not_written_stays_free(tmp_path):
    with pytest.raises(KeyboardInterrupt), claim(tmp_path, ["a", "b"], by="evaluate"):
        (tmp_path / "a").write_text("half")
        raise KeyboardInterrupt
    (tmp_path / "b").write_text("mine")
    write(tmp_path, ["a"])
    with pytest.raises(InputError, match="would be lost"):
        write(tmp_path, ["b"])


def test_a_command_can_be_repeated_after_a_kill(tmp_path):
    with claim(tmp_path / "out", ["a"], by="evaluate"):
        (tmp_path / "out/a").write_text("half")
        shutil.copytree(tmp_path / "out", tmp_path / "as_a_kill_leaves_it")
    write(tmp_path / "as_a_kill_leaves_it", ["a"])
    assert (tmp_path / "as_a_kill_leaves_it/a").read_text() == "evaluate"


def test_a_claim_writes_nothing_and_is_checked_again_on_use(tmp_path):
    writing = claim(tmp_path, ["a"], by="ablate")
    assert not list(tmp_path.iterdir())
    (tmp_path / "a").write_text("mine")
    with pytest.raises(InputError, match="would be lost"), writing:
        pass


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_earlier_output_is_spared_once_it_is_an_input(tmp_path, link):
    write(tmp_path, ["truth.json"])
    link(tmp_path / "given.json", tmp_path / "truth.json")
    with pytest.raises(InputError, match=r"would overwrite the input .*given\.json"):
        write(tmp_path, ["truth.json"], inputs=[tmp_path / "given.json"])


def test_a_damaged_ledger_is_named(tmp_path):
    (tmp_path / LEDGER).write_text('{"a": 3')
    with pytest.raises(InputError, match="is damaged"):
        write(tmp_path, ["a"])


def test_a_named_file_is_replaced_unless_it_belongs_to_an_input(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/images").symlink_to(tmp_path / "disk")
    for name in ("plot.png", "disk/1.png"):
        (tmp_path / name).touch()
    claim_file(tmp_path / "data/../plot.png", inputs=[tmp_path / "data"])
    claim_file(tmp_path / "data/new.png", inputs=[tmp_path / "data"])
    with pytest.raises(InputError, match="part of the input"):
        claim_file(tmp_path / "data/images/1.png", inputs=[tmp_path / "data"])


def test_only_an_empty_folder_counts_as_new(tmp_path):
    claim_new(tmp_path)
    with pytest.raises(InputError, match="already exists"):
        claim_new(tmp_path, folder=False)
    (tmp_path / "a").touch()
    for path in (tmp_path, tmp_path / "a"):
        with pytest.raises(InputError, match="already exists"):
            claim_new(path)


@pytest.mark.parametrize("name", ["new", "."])
def test_a_folder_is_created_whole_or_not_at_all(tmp_path, name):
    with pytest.raises(OSError, match="full"), creating(tmp_path / name) as folder:
        (folder / "a").touch()
        raise OSError("full")
    assert not list(tmp_path.iterdir())
    with creating(tmp_path / name) as folder:
        (folder / "a").touch()
    assert [path.name for path in (tmp_path / name).iterdir()] == ["a"]


def test_a_file_that_the_user_did_not_name_gives_way_to_theirs(tmp_path):
    (tmp_path / "plot.png").write_text("mine")
    for _ in range(2):
        path, writing = claim_spare(tmp_path / "plot.png", by="gradients")
        with writing:
            path.write_text("drawn")
    assert {path.name: path.read_text() for path in tmp_path.glob("*.png")} == {
        "plot.png": "mine",
        "plot-2.png": "drawn",
    }

"""The guard on what commands write."""

import shutil
from pathlib import Path

import pytest

from frcnn.disk.files import creating
from frcnn.disk.outputs import claim_file, claim_folder, claim_new, free_name
from frcnn.errors import InputError


def write(folder, names, by="evaluate", subject="val", **options):
    with claim_folder(folder, names, by=by, subject=subject, **options):
        for name in names:
            (folder / name).write_text(subject)


def test_in_a_folder_that_it_made_a_command_replaces_its_files_and_no_other_command_does(tmp_path):
    write(tmp_path / "out", ["a"])
    (tmp_path / "out/a").write_text("stale")
    write(tmp_path / "out", ["a", "b"])
    assert (tmp_path / "out/a").read_text() == "val"
    with pytest.raises(InputError, match="a would be lost"):
        write(tmp_path / "out", ["a"], by="detect")


def test_in_the_users_folder_it_only_adds_files(tmp_path):
    (tmp_path / "b").write_text("mine")
    write(tmp_path, ["a"])
    for name in "ab":
        with pytest.raises(InputError, match=f"{name} would be lost"):
            write(tmp_path, [name])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "val", "b": "mine"}


def test_results_on_one_dataset_never_replace_anothers(tmp_path):
    write(tmp_path, ["a"], subject="cats")
    for subject in ("dogs", "eels"):
        with pytest.warns(UserWarning, match="They are now in"):
            write(tmp_path, ["a"], subject=subject)
    kept = [(tmp_path / name).read_text() for name in ("earlier-1/a", "earlier-2/a", "a")]
    assert kept == ["cats", "dogs", "eels"]


def test_a_command_can_be_repeated_after_a_kill(tmp_path):
    with claim_folder(tmp_path / "out", ["a"], by="evaluate", subject="val"):
        (tmp_path / "out/a").write_text("half")
        shutil.copytree(tmp_path / "out", tmp_path / "as_a_kill_leaves_it")
    write(tmp_path / "as_a_kill_leaves_it", ["a"])
    assert (tmp_path / "as_a_kill_leaves_it/a").read_text() == "val"


def test_a_claim_writes_nothing_and_is_checked_again_on_use(tmp_path):
    writing = claim_folder(tmp_path, ["a"], by="evaluate", subject="val")
    assert not list(tmp_path.iterdir())
    (tmp_path / "a").write_text("mine")
    with pytest.raises(InputError, match="would be lost"), writing:
        pass


def test_a_place_that_cannot_be_written_is_refused_by_the_claim(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file is a file, not a folder"):
        claim_folder(tmp_path / "file/out", ["a"], by="evaluate", subject="val")


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_earlier_output_is_spared_once_it_is_an_input(tmp_path, link):
    write(tmp_path / "out", ["truth.json"])
    link(tmp_path / "given.json", tmp_path / "out/truth.json")
    with pytest.raises(InputError, match=r"would overwrite the input .*given\.json"):
        write(tmp_path / "out", ["truth.json"], inputs=[tmp_path / "given.json"])


def test_a_named_file_is_replaced_unless_it_belongs_to_an_input(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/images").symlink_to(tmp_path / "disk")
    for name in ("plot.png", "disk/1.png"):
        (tmp_path / name).touch()
    claim_file(tmp_path / "data/../plot.png", inside=tmp_path / "data")
    claim_file(tmp_path / "data/new.png", inside=tmp_path / "data")
    with pytest.raises(InputError, match="part of the input"):
        claim_file(tmp_path / "data/images/1.png", inside=tmp_path / "data")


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
    assert free_name(tmp_path / "plot.png") == tmp_path / "plot-2.png"

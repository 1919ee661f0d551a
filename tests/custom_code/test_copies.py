"""Copying custom code, running the copy, and what counts as an edit."""

import importlib
import inspect
import shutil
import sys
from pathlib import Path

import pytest

from frcnn.custom_code.capture import capture
from frcnn.custom_code.code import Code
from frcnn.custom_code.differences import differences
from frcnn.errors import InputError
from lab_package import FILES, edit

pytestmark = pytest.mark.usefixtures("lab")
MINE = ["lab.idea:Mine"]


def kept(paths=MINE):
    """The copy, as a later process reads it from a run."""
    code = capture(paths)
    code.save(Path("run/code"))
    return Code.read(Path("run/code"), code.origins)


def test_the_copy_has_all_that_is_imported_and_making_it_runs_nothing():
    Path("lab/unrelated.py").touch()
    assert {name: source.decode() for name, source in kept().sources.items()} == FILES
    assert "lab" not in sys.modules


@pytest.mark.parametrize("fate", [lambda: edit("7 * x", "7 / x"), lambda: shutil.rmtree("lab")])
def test_the_copy_runs_whatever_has_become_of_the_original(fate):
    code = kept()
    fate()
    assert code.find("lab.idea:Mine")().size() == 14**0.5 + 9
    assert "7 * x" in inspect.getsource(code.find("lab.helpers:used"))


def test_two_versions_run_side_by_side_and_leave_the_callers_modules_alone():
    old = kept()
    edit("WEIGHT = 2", "WEIGHT = 7")
    new = capture(MINE)
    assert [code.find("lab.idea:Mine")().size() for code in (old, new)] == [14**0.5 + 9, 16]
    assert "lab" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("rate = 4", "rate = 40", True),
        ("WEIGHT = 2", "WEIGHT = 0", True),
        ("numpy as np", "jax.numpy as np", True),
        ("7 * x", "7 / x", True),
        ("8 * x", "8 / x", True),  # which getattr could reach
        ("starred = 9", "starred = 90", True),
        ("'10'", "'100'", True),
        ("class Other:", "class Base: pass\nclass Other:", True),
        ("class Other:", "WEIGHT = 0\nclass Other:", True),
        ("class Other:", "Mine.rate = 0\nclass Other:", True),
        ("class Other:", "@helpers.used\ndef filed(): pass\nclass Other:", True),
        ("class Other:", "_ = np.seterr('ignore')\nclass Other:", True),
        ("starred = 9", "def np(): pass\nstarred = 9", True),  # which another file mentions
        ("class Other:", "ONES = np.ones(2)\nclass Third:\n    ones = ONES\nclass Other:", False),
        ("rate = 4", "rate = (  # a comment\n4)", False),
        ("Its docstring", "Another", False),
        ("class Other:", "import json\nLIMIT = 1\nclass Third(Mine): pass\nclass Other:", False),
        ("class Other:", "def error(images): pass\nerror.lower_is_better = True\nclass Other:", False),
        ("print(6)", "print(60)", False),
    ],
)
def test_every_edit_counts_but_for_comments_and_additions(old, new, counts):
    before = kept()
    edit(old, new)
    shown = differences(before, capture(MINE))
    assert bool(shown) == counts
    if counts:
        assert any(line.startswith("+") and new.splitlines()[0] in line for line in shown.splitlines())


def test_an_edit_to_another_arms_class_counts_only_if_this_one_mentions_it():
    before = kept()
    edit("rate = 5", "rate = 50")
    assert differences(before, capture(MINE)) and not differences(before, capture(MINE), ["lab.idea:Other"])
    edit("np.sqrt", "np.log")
    assert differences(before, capture(MINE), ["lab.idea:Base"])


@pytest.mark.parametrize(
    ("old", "new"), [("7 * x", "7 / x"), ("WEIGHT = 2", "WEIGHT = 0"), ("rate = 4", "rate = 0")]
)
def test_a_file_that_was_edited_after_it_was_imported_is_refused(old, new):
    importlib.import_module("lab.idea")
    edit(old, new)
    with pytest.raises(InputError, match=r"importlib\.reload"):
        capture(MINE)
    for name in ("lab.helpers", "lab.idea"):
        importlib.reload(sys.modules[name])
    assert any(new.encode() in source for source in capture(MINE).sources.values())


def test_a_module_that_is_found_only_at_run_time_joins_the_copy(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("elsewhere").mkdir()
    Path("elsewhere/far.py").write_text("FAR = 7\n")
    Path("lab/more.py").write_text(
        "import importlib, sys\nsys.path.append('elsewhere')\nfrom far import FAR\n"
        "def total():\n    return FAR + importlib.import_module('lab.sha' + 'red').starred\n"
    )
    code = capture(["lab.more:total"])
    assert code.find("lab.more:total")() == 16
    assert {"far.py", "lab/shared.py"} <= code.sources.keys()


def test_a_syntax_error_names_its_line():
    edit("starred = 9", "starred = = 9")
    with pytest.raises(InputError, match=r"shared\.py, line 1"):
        capture(MINE)

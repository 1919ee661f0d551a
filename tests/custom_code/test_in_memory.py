"""A class from a notebook or a script, which has no file to copy."""

import sys
import threading
import types
from pathlib import Path

import pytest

from frcnn.custom_code.capture import capture
from frcnn.custom_code.code import Code
from frcnn.custom_code.differences import differences
from frcnn.errors import InputError

pytestmark = pytest.mark.usefixtures("lab")

CELL = """
import keras
import numpy as np
from lab import helpers
SCALES = {"box": 2}
SHIFT = np.ones(2)
MODE, OPTIONS, HUBER = "add", helpers.Options(), keras.losses.Huber(delta=7.0)
OPTIONS.weight = 6

def shaped(x, power=3):
    return x**power

class Mine(dict):
    rate = 4
    def losses(self, x):
        if MODE == "add":
            x += OPTIONS.weight * HUBER(x, x)
        return super().get(x) * SCALES["box"] + shaped(SHIFT) + helpers.used(5)
"""


def notebook_with(cell, monkeypatch):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec(cell, vars(notebook))
    return notebook


@pytest.mark.parametrize(
    ("again", "counts"),
    [
        ("\n\n" + CELL + "class Other: pass", False),
        ("SCALES['box'] = 20", True),
        ("SHIFT[0] = 0", True),
        ("MODE = 'sub'", True),
        ("OPTIONS.weight = 60", True),
        ("HUBER = keras.losses.Huber(delta=70.0)", True),
        ("HUBER = keras.losses.Huber(delta=7.0)", False),
        ("Mine.rate = 40", True),
        (CELL.replace("power=3", "power=30"), True),
        (CELL.replace("used(5)", "used(50)"), True),
        ("with open('lab/helpers.py', 'a') as file: file.write('used.marked = 1')", True),
    ],
)
def test_it_is_taken_as_it_is_in_memory(monkeypatch, again, counts):
    notebook = notebook_with(CELL, monkeypatch)
    before = capture(["__main__:Mine"])
    exec(again, vars(notebook))
    assert bool(differences(before, capture(["__main__:Mine"]))) == counts


FEW = """
from lab.helpers import used
LIMITS = {"most": 3}
class Few:
    def choose(self, rows):
        return used(rows[: LIMITS["most"]][-1])
"""


def test_the_copy_runs_with_what_it_uses_once_the_notebook_has_changed_or_gone(monkeypatch):
    notebook = notebook_with(FEW, monkeypatch)
    code = capture(["__main__:Few"])
    code.save(Path("code"))
    notebook.LIMITS["most"] = 1
    Path("lab/helpers.py").unlink()
    assert Code.read(Path("code"), {}).find("__main__:Few")().choose([5, 6, 7, 8]) == 49
    assert notebook.Few().choose([5, 6]) == 35
    notebook_with("", monkeypatch)
    assert Code.read(Path("code"), {}).find("__main__:Few")().choose([5, 6, 7, 8]) == 49


def test_a_class_that_cannot_be_pickled_trains_here_and_is_refused_for_a_study(monkeypatch):
    notebook = notebook_with(FEW, monkeypatch)
    notebook.LIMITS["lock"] = threading.Lock()
    assert capture(["__main__:Few"]).find("__main__:Few") is notebook.Few
    with pytest.raises(InputError, match=r"Few cannot be sent to it: cannot pickle '_thread\.lock'"):
        capture(["__main__:Few"], for_other_processes=True)

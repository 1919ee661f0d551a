"""What counts as a change to custom code."""

import importlib
import sys
import types
from pathlib import Path

import pytest

from frcnn.custom_code.digests import code_digest
from frcnn.errors import InputError

FILES = {
    "lab/__init__.py": "",
    "lab/idea.py": """
import numpy as np
import lab.patches
from lab import helpers
from .shared import *

WEIGHT = 2
TABLE = {}
TABLE["key"] = 3

class Base:
    def size(self):
        return np.sqrt(helpers.used(WEIGHT)) + starred

class Mine(Base):
    "Its docstring."
    rate = 4

class Other:
    rate = 5

if __name__ == "__main__":
    print(6)
""",
    "lab/helpers.py": "def used(x):\n    return 7 * x\ndef unused(x):\n    return 8 * x\n"
    "class Options: pass\n",
    "lab/shared.py": "starred = 9\n",
    "lab/patches.py": "import os\nos.environ.get('10')\n",
}


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("lab").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def edit(old, new):
    (name,) = (name for name, text in FILES.items() if old in text)
    Path(name).write_text(FILES[name].replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("rate = 4", "rate = 40", True),
        ("WEIGHT = 2", "WEIGHT = 0", True),
        ("np.sqrt", "np.log", True),
        ("numpy as np", "jax.numpy as np", True),
        ("7 * x", "7 / x", True),
        ("starred = 9", "starred = 90", True),
        ('"key"] = 3', '"key"] = 30', True),
        ("'10'", "'100'", True),
        ("rate = 4", "rate = (  # a comment\n4)", False),
        ("Its docstring", "Another", False),
        ("rate = 5", "rate = 50", False),
        ("class Other:", "import json\nLIMIT = 1\nclass Third(Mine): pass\nclass Other:", False),
        ("8 * x", "8 / x", False),
        ("print(6)", "print(60)", False),
    ],
)
def test_only_what_a_class_uses_counts(old, new, counts):
    before = code_digest("lab.idea:Mine")
    edit(old, new)
    assert (code_digest("lab.idea:Mine") != before) == counts and "lab" not in sys.modules


def test_the_digest_is_the_same_once_imported_and_in_every_release():
    assert code_digest("lab.idea:Mine") == "36691e4df2ca61ee"
    importlib.import_module("lab.idea")
    edit("class Base:", "class Third: pass\nclass Base:")
    assert code_digest("lab.idea:Mine") == "36691e4df2ca61ee"


@pytest.mark.parametrize(
    ("old", "new"), [("7 * x", "7 / x"), ("WEIGHT = 2", "WEIGHT = 0"), ("rate = 4", "rate = 0")]
)
def test_a_file_that_was_edited_after_it_was_imported_is_refused(old, new):
    importlib.import_module("lab.idea")
    edit(old, new)
    with pytest.raises(InputError, match=r"importlib\.reload"):
        code_digest("lab.idea:Mine")
    for name in ("lab.helpers", "lab.idea"):
        importlib.reload(sys.modules[name])
    assert code_digest("lab.idea:Mine")


CELL = """
import keras
import numpy as np
from lab import helpers
SCALES = {"box": 2}
SHIFT = np.ones(2)
seen, calls = [], {"all": 0}
MODE, OPTIONS, HUBER = "add", helpers.Options(), keras.losses.Huber(delta=7.0)
OPTIONS.weight = 6

def shaped(x, power=3):
    return x**power

class Mine(dict):
    rate = 4
    def losses(self, x):
        seen.append(x)
        calls["all"] += 1
        if MODE == "add":
            x += OPTIONS.weight * HUBER(x, x)
        return super().get(x) * SCALES["box"] + shaped(SHIFT) + helpers.used(5)
"""


@pytest.mark.parametrize(
    ("again", "counts"),
    [
        ("\n\n" + CELL + "class Other: pass", False),
        ("seen.append(1)", False),
        ("SCALES['box'] = 20", True),
        ("SHIFT[0] = 0", True),
        ("calls['all'] += 1", False),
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
def test_a_notebooks_class_is_taken_as_it_is_in_memory(monkeypatch, again, counts):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec(CELL, vars(notebook))
    before = code_digest("__main__:Mine")
    exec(again, vars(notebook))
    assert (code_digest("__main__:Mine") != before) == counts


MORE = """
import sys
sys.path.append("elsewhere")
from far import FAR
LOSSES = {}
SIZES = {"small": (1, 2)}

def register(function):
    LOSSES[function.__name__] = function
    return function

@register
def extra(x):
    return 3 * x

class Mine:
    def __init__(self, weight=4.0, *, rate=5):
        self.loss = LOSSES["extra"](SIZES["small"] + FAR)

    @staticmethod
    def shaped(x):
        return x + 6
"""


@pytest.fixture
def more(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("elsewhere").mkdir()
    Path("elsewhere/far.py").write_text("FAR = 7\n")
    Path("lab/more.py").write_text(MORE)
    yield
    sys.modules.pop("far", None)


def test_a_function_that_a_decorator_files_away_counts(more):
    before = code_digest("lab.more:Mine")
    Path("lab/more.py").write_text(MORE.replace("3 * x", "30 * x"))
    assert code_digest("lab.more:Mine") != before


def test_a_module_that_extends_the_path_is_imported_only_if_it_is_trusted(more):
    unseen = code_digest("lab.more:Mine")
    assert code_digest("lab.absent:Mine") is None and "lab" not in sys.modules
    assert code_digest("lab.more:Mine", trusted=True) == code_digest("lab.more:Mine") != unseen


@pytest.mark.parametrize(
    ("old", "new"), [("4.0", "40.0"), ("=5", "=50"), ("(1, 2)", "(1, 20)"), ("+ 6", "- 6")]
)
def test_an_edit_to_a_default_a_table_or_a_static_method_after_the_import_is_refused(more, old, new):
    importlib.import_module("lab.more")
    Path("lab/more.py").write_text(MORE.replace(old, new))
    with pytest.raises(InputError, match=r"importlib\.reload"):
        code_digest("lab.more:Mine")

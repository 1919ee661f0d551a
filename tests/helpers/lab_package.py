"""A researcher's package, in the working folder."""

import sys
from pathlib import Path

import pytest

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


@pytest.fixture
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

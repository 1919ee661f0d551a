"""The many spellings of train, val and test."""

import re
from collections.abc import Collection

from frcnn.data.files import abridged
from frcnn.errors import InputError

UNSPLIT = "all"  # the name of a dataset's only part

_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def match_split(name: str, names: Collection[str]) -> str | None:
    """The one of `names` that `name` stands for: `val` also finds `Valid`, `val2017` and `pets_val`."""
    if name in names:
        return name
    for reading in (canonical, role):
        matches = [other for other in names if reading(other) == canonical(name)]
        if len(matches) > 1:
            raise InputError(f"the split '{name}' could be any of {abridged(matches)}: name one in full")
        if matches:
            return matches[0]
    tests = list(filter(is_test_folder, names)) if canonical(name) == "test" else []
    return tests[0] if len(tests) == 1 else None


def role(name: str) -> str:
    """A split's name without its year, and without the dataset's name before it."""
    name = re.sub(r"_?\d{4}$", "", name)
    usual = [word for word in name.split("_") if is_usual(word)]
    return canonical(usual[0] if len(usual) == 1 and name.endswith(usual[0]) else name)


def canonical(name: str) -> str:
    return _SPELLINGS.get(name.lower(), name.lower())


def is_usual(name: str) -> bool:
    return canonical(name) in _SPELLINGS.values()


def is_test_folder(name: str) -> bool:
    """`test`, `Testing`, `test2017` and `test_images` are. `test_tubes` is not."""
    words = set(re.findall("[a-z]+", name.lower())) - {
        "set",
        "dev",
        "data",
        "split",
        "image",
        "images",
        "imgs",
    }
    return words in ({"test"}, {"testing"})

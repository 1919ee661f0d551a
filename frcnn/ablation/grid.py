"""Lists of values, crossed into arms."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from frcnn.custom_code.import_paths import import_path

_LONGEST_VALUE = 40  # characters in a name; a folder's may have 255


def crossed(grid: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each combination, with a name such as scale=0.1_regions=all. A setting with one value is not named."""
    named = [key for key in grid if len(grid[key]) > 1] or list(grid)
    endings = [key.rpartition(".")[2] for key in named]
    labels = [end if endings.count(end) == 1 else key for key, end in zip(named, endings, strict=True)]
    for values in itertools.product(*grid.values()):
        changes = dict(zip(grid, values, strict=True))
        parts = [f"{_word(label)}={_word(changes[key])}" for key, label in zip(named, labels, strict=True)]
        yield "_".join(parts), changes


def _word(value: Any) -> str:
    """A value as part of an arm's name.

    It depends on no other value, so that an arm keeps its folder when the grid grows.
    """
    value = import_path(value) if callable(value) else value
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    word = "+".join(re.findall(r"[A-Za-z0-9_.-]+", text))
    if word and len(word) <= _LONGEST_VALUE and text.isascii():
        return word
    return word[-_LONGEST_VALUE + 8 :] + hashlib.sha256(text.encode()).hexdigest()[:8]

"""The one reader of YAML: recipes, studies, `--set` values and a dataset's data.yaml."""

from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError, events

from frcnn.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with every alias written out, and a long text counting once for each 100 characters


class _Extent(NamedTuple):
    values: int
    depth: int


def read_yaml(path: Path, *, as_text: bool = False) -> dict[str, Any]:
    """The mapping in a file. With `as_text`, every key and value is left as it is spelled: 007 is not 7."""
    with path.open("rb") as file:
        tree = parse_yaml(file.read(MAX_BYTES + 1), str(path), as_text=as_text)
    if not isinstance(tree, dict):
        raise InputError(f"{path} must be a YAML mapping, with lines of the form `key: value`")
    return tree


def parse_yaml(text: str | bytes, source: str, *, as_text: bool = False) -> Any:
    """Plain values only, and no more of them than can be walked or printed in a moment."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_BYTES >> 20} MiB for YAML")
    try:
        _check_extent(text, source)
        return YAML(typ="base" if as_text else "safe", pure=True).load(text)
    except InputError:
        raise
    # The others come from a value that is not what it looks like, such as the date 2020-13-45.
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{source}{where}: not valid YAML: {getattr(error, 'problem', error)}") from None


def _check_extent(text: str | bytes, source: str) -> None:
    """Measured on the parser's events, which need no recursion and expand nothing."""
    anchors: dict[str | None, _Extent] = {}
    enclosing: list[tuple[str | None, int]] = []  # of each open collection: its anchor, the count before it
    deepest = [0]  # the depth of what each holds so far
    count = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        extent = _Extent(0, 0)
        if isinstance(event, events.CollectionStartEvent):
            anchors[event.anchor] = _Extent(0, MAX_DEPTH)  # an alias inside its own anchor nests without end
            enclosing.append((event.anchor, count))
            deepest.append(0)
            count += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = enclosing.pop()
            extent = anchors[anchor] = _Extent(count - before, deepest.pop() + 1)
        elif isinstance(event, events.ScalarEvent):
            extent = anchors[event.anchor] = _Extent(1 + len(event.value) // 100, 0)
            count += extent.values
        elif isinstance(event, events.AliasEvent):
            extent = anchors.get(event.anchor, extent)
            count += extent.values
        deepest[-1] = max(deepest[-1], extent.depth)
        where = f"{source}, line {event.start_mark.line + 1}"
        if len(enclosing) + extent.depth > MAX_DEPTH:
            raise InputError(f"{where}: lists and mappings are nested over the limit of {MAX_DEPTH} deep")
        if count > MAX_VALUES:
            raise InputError(f"{where}: over the limit of {MAX_VALUES:,} values, with aliases written out")

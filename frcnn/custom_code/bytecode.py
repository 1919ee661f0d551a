"""Compiled functions, apart from where they were written."""

import dis
from collections.abc import Iterator
from types import CodeType
from typing import Any

_COLLECTING = ("append", "extend", "add", "update", "setdefault")
_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR")


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def without_positions(code: CodeType) -> str:
    """Its arguments and its instructions. A docstring is none of them."""
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    steps = [(step.opname, _operand(step.argval)) for step in dis.get_instructions(code)]
    return repr((arguments, steps))


def globals_read(code: CodeType) -> set[str]:
    steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
    return {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}


def written_names(code: CodeType) -> set[str]:
    """The globals and attributes that it assigns to, counts up or collects in. Those are state, not code."""
    names = set()
    for inner in nested_code(code):
        steps = list(dis.get_instructions(inner))
        for number, step in enumerate(steps):
            after = [(each.opname, each.argval) for each in steps[number + 1 : number + 3]] + [("", None)] * 2
            collects = after[0][0] in ("LOAD_ATTR", "LOAD_METHOD") and after[0][1] in _COLLECTING
            one_key = after[0][0].count("LOAD") == 1
            sets_an_item = one_key and after[1] in (("STORE_SUBSCR", None), ("COPY", 2))
            counts_up = (steps[number - 1].opname, step.opname) == ("COPY", "LOAD_ATTR")
            if (
                step.opname == "STORE_GLOBAL"
                or counts_up
                or (step.opname in _LOADS and (collects or sets_an_item))
            ):
                names.add(step.argval)
    return names


def _operand(value: Any) -> str:
    if isinstance(value, CodeType):
        return without_positions(value)
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)

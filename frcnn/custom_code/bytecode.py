"""Compiled functions, apart from where they were written."""

import dis
from collections.abc import Iterator
from itertools import pairwise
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
    """The globals and attributes that it assigns to or collects in. They are state, and not code."""
    names = set()
    for inner in nested_code(code):
        for step, following in pairwise(dis.get_instructions(inner)):
            if step.opname == "STORE_GLOBAL" or (following.argval in _COLLECTING and step.opname in _LOADS):
                names.add(step.argval)
    return names


def _operand(value: Any) -> str:
    if isinstance(value, CodeType):
        return without_positions(value)
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)

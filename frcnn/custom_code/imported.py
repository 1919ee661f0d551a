"""Whether what Python has imported is still what the file says, as far as functions and literals show."""

import ast
from enum import Enum
from pathlib import Path
from types import FunctionType
from typing import Any

from frcnn.custom_code.bytecode import nested_code, without_positions

_READING = ("get", "items", "keys", "values", "index", "count", "copy")


def differs(tree: ast.Module, path: Path, statement: ast.stmt, name: str, held: Any) -> bool:
    """`statement` is the one of `tree` that binds `name`, which in this process is `held`."""
    written = {
        without_positions(code) for code in nested_code(compile(tree, path, "exec", dont_inherit=True))
    }

    def compare(statement: ast.stmt, name: str, held: Any, scope: ast.AST) -> bool:
        held = getattr(held, "__func__", held) if isinstance(held, staticmethod | classmethod) else held
        if isinstance(statement, ast.ClassDef) and isinstance(held, type):
            last = {key: line for line in statement.body if (key := _name_of(line)) in vars(held)}
            return any(compare(line, key, vars(held)[key], statement) for key, line in last.items())
        if isinstance(statement, ast.FunctionDef) and isinstance(held, FunctionType):
            if held.__code__.co_filename != str(path) or held.__code__.co_name != name:  # a decorator's
                return False
            return without_positions(held.__code__) not in written or _defaults_differ(statement.args, held)
        if isinstance(statement, ast.Assign | ast.AnnAssign) and _name_of(statement) == name:
            return _is_constant(name, scope, tree, held) and _is_another_literal(statement.value, held)
        return False

    return compare(statement, name, held, tree)


def _name_of(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return getattr(statement, "name", "")


def _defaults_differ(arguments: ast.arguments, function: FunctionType) -> bool:
    stated = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
    held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return len(stated) != len(held) or any(map(_is_another_literal, stated, held))


def _is_constant(name: str, scope: ast.AST, tree: ast.Module, held: Any) -> bool:
    """Whether the module assigns to it once, and never changes what it holds."""
    stores = 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == name:
            stores += isinstance(node.ctx, ast.Store)
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(held, list | dict | set):
            is_called = isinstance(node, ast.Attribute) and node.attr not in _READING
            is_of_it = name in (getattr(node.value, "id", None), getattr(node.value, "attr", None))
            stores += is_of_it and (is_called or not isinstance(node.ctx, ast.Load))
    names = (node for node in ast.walk(scope) if isinstance(node, ast.Name) and node.id == name)
    return stores + sum(isinstance(node.ctx, ast.Store) for node in names) == 1


def _is_another_literal(node: ast.expr | None, held: Any) -> bool:
    try:
        stated = ast.literal_eval(node) if node else held
    except ValueError:
        return False
    is_plain = isinstance(held, int | float | str | tuple | list | dict | set | None)
    return is_plain and not isinstance(held, Enum) and stated != held

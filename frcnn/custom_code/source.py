"""A module's top-level statements, by the names that they bind. The source is parsed, and never run."""

import ast
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from frcnn.custom_code.imported import differs
from frcnn.errors import InputError

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Source:
    def __init__(self, module: str, path: Path) -> None:
        self.module, self._path = module, path
        try:
            self._tree = ast.parse(path.read_bytes(), path)
        except SyntaxError as error:
            raise InputError(f"Your own code failed: {path}, line {error.lineno}: {error.msg}") from None
        self.definitions: dict[str, list[ast.stmt]] = defaultdict(list)
        self.effects: list[ast.stmt] = []  # statements that may change anything
        for statement in self._tree.body:
            if names := _bound_by(statement):
                for name in names:
                    self.definitions[name].append(statement)
            elif not _is_idle(statement):
                self.effects.append(statement)
        self.decorated = [  # each with the first name of a decorator
            (statement, next(names_in(decorator), ("",))[0])
            for statement in self._tree.body
            if isinstance(statement, _DEFINITIONS)
            for decorator in statement.decorator_list
        ]
        self.changes_the_path = any(names[:2] == ("sys", "path") for names in names_in(self._tree))
        self.imports: dict[str, list[str]] = defaultdict(list)  # a name's dotted origins; "*" has modules
        self.imported: list[str] = []  # every name that may be a module which this one runs
        self._read_imports(module if path.stem == "__init__" else module.rpartition(".")[0])

    def check_imported(self, name: str) -> None:
        """Refuse if this process holds another version of a definition than the file does."""
        module = sys.modules.get(self.module)
        if type(getattr(module, "__loader__", None)) is not SourceFileLoader or name not in vars(module):
            return
        if differs(self._tree, self._path, self.definitions[name][-1], name, vars(module)[name]):
            raise InputError(
                f"{self.module}.{name} in this process is not what {self._path} now says, so a run could not "
                f"record its code. Start Python again, or call importlib.reload({self.module})"
            )

    def _read_imports(self, package: str) -> None:
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self.imports[alias.asname or top].append(alias.name if alias.asname else top)
                    self.imported.append(alias.name)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):  # a relative import that leads nowhere
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    for alias in node.names:
                        origin = base if alias.name == "*" else f"{base}.{alias.name}"
                        self.imports[alias.asname or alias.name].append(origin)
                        self.imported += [base, origin]


def names_in(node: ast.AST) -> Iterator[tuple[str, ...]]:
    """Each name that a statement uses, with the attributes that follow it."""
    attributes: list[str] = []
    root = node
    while isinstance(root, ast.Attribute):
        attributes.insert(0, root.attr)
        root = root.value
    if isinstance(root, ast.Name):
        yield root.id, *attributes
    for child in ast.iter_child_nodes(root):
        yield from names_in(child)


def spelled(node: Any) -> str:
    """A statement without its layout, comments and docstrings, alike under every version of Python."""
    if isinstance(node, list):
        return f"[{','.join(spelled(item) for item in node if not _is_text(item))}]"
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = (
            f"{name}={spelled(value)}" for name, value in ast.iter_fields(node) if value not in (None, [])
        )
        return f"{type(node).__name__}({','.join(fields)})"
    return repr(node)


def _bound_by(statement: ast.stmt) -> list[str]:
    """Nothing for a statement that does more than bind names."""
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    parts = [part for target in targets for part in ast.walk(target)]
    if any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
        return []
    return [part.id for part in parts if isinstance(part, ast.Name)]


def _is_idle(statement: ast.stmt) -> bool:
    as_script = isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
    return as_script or _is_text(statement) or isinstance(statement, ast.Import | ast.ImportFrom)


def _is_text(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

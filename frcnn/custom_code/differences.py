"""What differs between two copies of custom code.

Comments, docstrings and layout do not count, and nor does adding or removing a definition that the rest
never mentions. Every other edit does.
"""

import ast
import difflib
import re
from collections.abc import Collection, Iterator

from frcnn.custom_code.code import DESCRIPTION, Code
from frcnn.custom_code.modules import module_name

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MOST_LINES = 60


def differences(old: Code, new: Code, unused: Collection[str] = ()) -> str:
    """A unified diff, which is empty if they are the same code.

    `unused` are the paths of what only other runs, or a study's metrics, name. An edit to one of those
    does not count, unless the rest of the code mentions it.
    """
    changed = []
    files = [
        file for file in sorted(old.sources) if new.sources.get(file, old.sources[file]) != old.sources[file]
    ]
    own_modules = {module_name(file).partition(".")[0] for file in new.sources}
    for file in files:
        before, after = (_statements(code.sources[file]) for code in (old, new))
        others = _words(
            [each for name in old.sources.keys() - {file} for each in _statements(old.sources[name])]
        )
        names = {path.partition(":")[2] for path in unused if path.partition(":")[0] == module_name(file)}
        before, after = (_without_unused(each, names, others) for each in (before, after))
        if not any(_only_adds(*pair, others, own_modules) for pair in ((before, after), (after, before))):
            changed.append((file, old.sources[file], new.sources[file]))
    if old.held and new.held and old.held[DESCRIPTION] != new.held[DESCRIPTION]:
        changed.append((DESCRIPTION, old.held[DESCRIPTION], new.held[DESCRIPTION]))
    lines = [line for each in changed for line in _diff(*each)]
    more = [f"... and {len(lines) - _MOST_LINES:,} more lines"] if len(lines) > _MOST_LINES else []
    return "\n".join(lines[:_MOST_LINES] + more)


def _diff(file: str, old: bytes, new: bytes) -> Iterator[str]:
    before, after = (text.decode(errors="replace").splitlines() for text in (old, new))
    return difflib.unified_diff(before, after, f"{file}, before", f"{file}, now", n=2, lineterm="")


def _statements(source: bytes) -> list[ast.stmt]:
    """A file's top-level statements, with an import for each name, and without docstrings."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # as under another version of Python
        return [ast.Expr(ast.Constant(source))]
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]
    statements: list[ast.stmt] = []
    for each in tree.body:
        if isinstance(each, ast.Import):
            statements += [ast.Import([alias]) for alias in each.names]
        elif isinstance(each, ast.ImportFrom):
            statements += [ast.ImportFrom(each.module, [alias], each.level) for alias in each.names]
        elif statements and isinstance(last := statements[-1], _DEFINITIONS) and _marks(each, last.name):
            last.body.append(each)
        elif not (isinstance(each, ast.If) and ast.unparse(each.test) == "__name__ == '__main__'"):
            statements.append(each)
    return statements


def _marks(statement: ast.stmt, name: str) -> bool:
    """Whether it is `name.attribute = constant`, which is part of the definition that it follows."""
    match statement:
        case ast.Assign(targets=[ast.Attribute(value=ast.Name(id=marked))], value=ast.Constant()):
            return marked == name
    return False


def _without_unused(statements: list[ast.stmt], names: set[str], others: set[str]) -> list[ast.stmt]:
    """Drop the definitions that nothing uses, from the last to the first, so that an unused class does not
    keep its unused base.
    """
    for statement in reversed(statements):
        rest = [each for each in statements if each is not statement]
        if isinstance(statement, _DEFINITIONS) and statement.name in names - _words(rest) - others:
            statements = rest
    return statements


def _only_adds(
    before: list[ast.stmt], after: list[ast.stmt], others: set[str], own_modules: set[str]
) -> bool:
    """`others` are the words of the other files, which may read a name from this one."""
    waiting, added = list(map(ast.dump, before)), []
    for statement in after:
        if waiting and ast.dump(statement) == waiting[0]:
            del waiting[0]
        else:
            added.append(statement)
    imports = [each for each in after if isinstance(each, ast.Import | ast.ImportFrom)]
    libraries = {_bound_by(each) for each in imports if _imported_from(each) not in {*own_modules, ""}}
    mentioned, used = _words(before), _words([each for each in added if each not in imports])

    def is_harmless(statement: ast.stmt) -> bool:
        """One's own decorator may file a definition anywhere. An import or a call that no added definition
        needs is there for its effect.
        """
        name = _bound_by(statement)
        decorators = {
            ast.unparse(each).split("(")[0].split(".")[0] for each in getattr(statement, "decorator_list", ())
        }
        if name in {"", "*", *mentioned} or not decorators <= libraries:
            return False
        if statement in imports:
            return name in libraries | used
        calls = not isinstance(statement, _DEFINITIONS) and any(
            isinstance(x, ast.Call) for x in ast.walk(statement)
        )
        return name not in others and (
            not calls or name in _words([each for each in added if each is not statement])
        )

    return not waiting and all(map(is_harmless, added))


def _bound_by(statement: ast.stmt) -> str:
    """The one name that it defines, imports or assigns to. It is empty for any other statement."""
    match statement:
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            return alias.asname or alias.name.partition(".")[0]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return statement.name if isinstance(statement, _DEFINITIONS) else ""


def _imported_from(statement: ast.Import | ast.ImportFrom) -> str:
    """The top package. It is empty for a relative import."""
    if isinstance(statement, ast.Import):
        return statement.names[0].name.partition(".")[0]
    return "" if statement.level else str(statement.module).partition(".")[0]


def _words(statements: list[ast.stmt]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(map(ast.unparse, statements))))

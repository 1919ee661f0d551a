"""Making a copy of custom code: the named modules, all that they import, and a notebook's classes."""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

import cloudpickle

from frcnn.custom_code.code import DESCRIPTION, PICKLE, Code, description_of, in_memory
from frcnn.custom_code.description import Description
from frcnn.custom_code.modules import file_names, is_custom, module_name, source_of
from frcnn.custom_code.private_package import PrivatePackage
from frcnn.errors import InputError


def capture(paths: Iterable[str], for_other_processes: bool = False) -> Code:
    """A copy of the code at each "package.module:name", as far as it is found here."""
    in_files, objects = set(), dict[str, object]()
    for path in paths:
        if source_of(path.partition(":")[0]):
            in_files.add(path)
        else:
            with suppress(KeyError, AttributeError):  # importing it will say so
                objects |= in_memory([path])
    code = Code()
    if objects:
        code.held[DESCRIPTION], imported = description_of(objects)
        in_files |= imported
        try:
            code.held[PICKLE] = cloudpickle.dumps(objects)
        except Exception as error:  # whatever an object's own way of pickling raises
            if for_other_processes:
                raise InputError(
                    f"Each run of a study is a process of its own, and {', '.join(objects)} cannot be sent "
                    f"to it: {error}. Make that object inside the class or the function, or move the code "
                    "to a module"
                ) from None
    modules = [path.partition(":")[0] for path in sorted(in_files)]
    _add_modules(code, modules, named={module.partition(".")[0] for module in modules})
    for path in sorted(in_files):
        _check_imported(code, path)
    return code


def _add_modules(code: Code, modules: list[str], named: set[str]) -> None:
    """Add these, their packages, and the custom modules that any import statement in them names."""
    waiting, seen = list(modules), set()
    while waiting:
        module = waiting.pop()
        if not module or module in seen or not is_custom(module, named):
            continue
        seen.add(module)
        waiting.append(module.rpartition(".")[0])
        if original := source_of(module):
            is_package = original.name == "__init__.py"
            file = file_names(module)[is_package]
            code.sources[file], code.origins[file] = original.read_bytes(), str(original)
            package = module if is_package else module.rpartition(".")[0]
            waiting += _imports(code.sources[file], original, package)


def _imports(source: bytes, original: Path, package: str) -> Iterator[str]:
    """Every name that may be a module which this source imports."""
    try:
        tree = ast.parse(source, original)
    except SyntaxError as error:
        raise InputError(f"Your own code failed: {original}, line {error.lineno}: {error.msg}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that leads nowhere
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _check_imported(code: Code, path: str) -> None:
    """Refuse if the caller holds another version of a class than the copy, which is what will run."""
    module, _, name = path.partition(":")
    if module not in sys.modules or module.startswith("frcnn."):
        return
    copied = set(map(module_name, code.sources))

    def lines(value: object) -> set[str]:
        return set(Description({name: value}, copied.__contains__).lines)

    try:
        held, written = lines(in_memory([path])[path]), lines(code.find(path))
    except AttributeError:  # one of the two lacks it, so there is nothing to mistake
        return
    if written - held:  # what differs between any two imports, such as the time, is no evidence
        again = PrivatePackage(dict(code.sources), dict(code.origins)).import_module(module)
        written &= lines(attrgetter(name)(again))
    if differing := sorted(line.partition(" = ")[0] for line in written - held):
        raise InputError(
            f"{module}.{name} in this process is not what {source_of(module)} now says: {differing[0]} "
            f"differs. A run uses a copy of the file. Start Python again or call importlib.reload({module}), "
            "and put whatever varies in its options"
        )

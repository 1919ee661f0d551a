"""A digest of a class or a function, and of all the custom code that it uses.

Comments, docstrings, layout and the rest of its file do not count. Code in a module is read from its source,
and is not imported. Code in a notebook or a script has no module, and is taken as this process holds it.
"""

import hashlib
import sys
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from frcnn.custom_code.bytecode import globals_read, nested_code, without_positions, written_names
from frcnn.custom_code.import_paths import import_callable
from frcnn.custom_code.main_module import MAIN
from frcnn.custom_code.modules import find_module, is_custom, source_of
from frcnn.custom_code.source import Source, names_in, spelled

_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "__static_attributes__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__slotnames__", "_abc_impl"),
}


def code_digest(path: str, trusted: bool = False) -> str | None:
    """Of "package.module:name". None if there is no such code here, or it has no source.

    Nothing is imported, unless the code is `trusted` and changes `sys.path` to find its own imports.
    """
    module, _, name = path.partition(":")
    if module != MAIN and source_of(module):
        reader = _InFiles(module)
        parts = reader.parts_of(module, name.split("."))
        if trusted and reader.changes_the_path and module not in sys.modules:
            import_callable(path, "custom code")
            return code_digest(path)
    elif module in sys.modules and (module == MAIN or find_module(module) is None):
        try:
            found = attrgetter(name)(sys.modules[module])
        except AttributeError:
            return None
        parts = list(_InMemory(module).parts_of(found))
    else:
        return None
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()[:16]


class _InFiles:
    """Follows names from statement to statement, and from module to module."""

    def __init__(self, named: str) -> None:
        self._named = named
        self._sources: dict[str, Source | None] = {}
        self._followed: set[tuple[str, ...]] = set()
        self._parts: set[str] = set()
        self.changes_the_path = False

    def parts_of(self, module: str, names: list[str]) -> list[str]:
        self._follow(module, tuple(names))
        return sorted(self._parts)

    def _open(self, module: str) -> Source | None:
        """What a module does when it is imported counts, as does that of the modules that it imports."""
        if module not in self._sources:
            path = source_of(module) if is_custom(module, self._named) else None
            source = self._sources[module] = Source(module, path) if path else None
            if source:
                self.changes_the_path |= source.changes_the_path
                self._count(source, "", source.effects + self._registered(source))
                for imported in source.imported:
                    self._open(imported)
        return self._sources[module]

    def _registered(self, source: Source) -> list[Any]:
        """The definitions under a custom decorator, which may file them anywhere."""
        return [
            definition
            for definition, decorator in source.decorated
            if decorator in source.definitions
            or any(is_custom(origin, self._named) for origin in source.imports.get(decorator, ()))
        ]

    def _count(self, source: Source, name: str, statements: list[Any]) -> None:
        if statements:
            self._parts.add(f"{source.module}:{name} {spelled(statements)}")
        for statement in statements:
            for names in names_in(statement):
                self._follow(source.module, names)

    def _follow(self, module: str, names: tuple[str, ...]) -> None:
        """Count what `names` lead to from a module. No names stand for all of it."""
        if (module, *names) in self._followed or not is_custom(module, self._named):
            return
        self._followed.add((module, *names))
        source = self._open(module)
        if source and not names:
            for name in [*source.definitions, *source.imports.keys() - {"*"}]:
                self._follow(module, (name,))
        if not names:
            return
        name, rest = names[0], names[1:]
        if source and name in source.definitions:
            source.check_imported(name)
            self._count(source, name, source.definitions[name])
        for origin in source.imports.get(name, ()) if source else ():
            self._parts.add(f"{module}:{name} is {origin}")
            top, *below = origin.split(".")
            if top == "frcnn":  # whose variants are custom code, though the rest is not
                top, below = ".".join([top, *below[:1]]), below[1:]
            self._follow(top, (*below, *rest))
        for origin in source.imports.get("*", ()) if source else ():
            self._follow(origin, names)
        if find_module(f"{module}.{name}"):
            self._follow(f"{module}.{name}", rest)


class _InMemory:
    """Follows references from object to object."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._visited: dict[int, Any] = {}

    def parts_of(self, value: Any) -> Iterator[str]:
        if isinstance(value, int | float | complex | str | bytes | range | None):
            yield repr(value)
        elif isinstance(value, np.ndarray | np.generic) or type(value).__name__ == "EagerTensor":
            yield hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        elif isinstance(value, set | frozenset):
            yield from sorted(" ".join(self.parts_of(item)) for item in value)
        elif isinstance(value, tuple):
            for item in value:
                yield from self.parts_of(item)
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            yield from self._of_object(value)

    def _of_object(self, value: Any) -> Iterator[str]:
        if isinstance(value, list | dict):
            yield from self.parts_of(tuple(value.items() if isinstance(value, dict) else value))
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, type | FunctionType) and value.__module__ != self._module:
            yield from self._imported(value.__module__, value.__qualname__)
        elif isinstance(value, type):
            yield from self._of_class(value)
        elif isinstance(value, FunctionType):
            yield from self._of_function(value)
        elif isinstance(value, partial):
            yield from self.parts_of((value.func, value.args, value.keywords))
        elif isinstance(value, property):
            yield from self.parts_of(value.fget)
        elif hasattr(value, "__wrapped__"):
            yield from self.parts_of(value.__wrapped__)
        else:
            yield from self.parts_of(type(value))
            yield from self.parts_of(self._options_of(value))

    def _options_of(self, value: Any) -> Any:
        module = type(value).__module__
        if module in ("argparse", "types") or is_custom(module, self._module):
            slots = getattr(value, "__slots__", ())
            return getattr(value, "__dict__", None), *(getattr(value, slot, None) for slot in slots)
        if module.startswith("keras."):
            with suppress(AttributeError, NotImplementedError):
                return value.get_config() | {"name": None}  # Keras numbers its names
        return None

    def _of_class(self, kind: type) -> Iterator[str]:
        functions = [member for member in vars(kind).values() if isinstance(member, FunctionType)]
        state = set().union(*(written_names(function.__code__) for function in functions))
        members = {name: member for name, member in vars(kind).items() if name not in _BOOKKEEPING | state}
        # What only repeats a base's member is lost on the way to a study's processes.
        inherited = ChainMap(*(dict(vars(base)) for base in kind.__bases__))
        members = {
            name: x for name, x in members.items() if name not in inherited or inherited[name] is not x
        }
        yield from self.parts_of((kind.__bases__, *sorted(members.items())))

    def _of_function(self, function: FunctionType) -> Iterator[str]:
        code = function.__code__
        yield without_positions(code)
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from self.parts_of((function.__defaults__, function.__kwdefaults__, *enclosed))
        used = {name for inner in nested_code(code) for name in inner.co_names}
        for name in sorted((globals_read(code) & function.__globals__.keys()) - written_names(code)):
            value = function.__globals__[name]
            yield from self.parts_of(value)
            if isinstance(value, ModuleType) and is_custom(value.__name__, self._module):
                for attribute in sorted(used & vars(value).keys()):
                    yield from self._imported(value.__name__, attribute)

    def _imported(self, module: str, name: str) -> Iterator[str]:
        """Of a library's, only the name counts."""
        if module and is_custom(module, self._module):
            yield from _InFiles(self._module).parts_of(module, name.split("."))
        else:
            yield name

"""Importing a copy of some modules under a package of its own, so that several versions can be in use."""

import builtins
import importlib
import importlib.util
import linecache
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from frcnn.custom_code.modules import file_names, find_module, is_custom, module_name, source_of

PREFIX = "_copy_"  # which begins the name of each such package


class PrivatePackage(MetaPathFinder, Loader):
    """The modules import one another under their usual names, and get one another's copies.

    A custom module that they import and that `sources` lacks is read from the import path, and is added.
    """

    def __init__(self, sources: dict[str, bytes], origins: dict[str, str]) -> None:
        """Both are by file name, such as lab/idea.py. `origins` has the path that each was copied from."""
        self.sources, self.origins = sources, origins
        self._name = PREFIX + uuid.uuid4().hex[:8]
        self._holds = cache(self._is_own)
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(vars(importlib), import_module=self.import_module)
        sys.meta_path.insert(0, self)

    @classmethod
    def shared(cls, sources: dict[str, bytes], origins: dict[str, str]) -> "PrivatePackage":
        """The process's one package for these sources. As with any import, the same code is run once."""
        for finder in sys.meta_path:
            if isinstance(finder, cls) and (finder.sources, finder.origins) == (sources, origins):
                return finder
        return cls(sources, origins)

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        name = public_name(importlib.util.resolve_name(name, package))
        return importlib.import_module(f"{self._name}.{name}" if self._holds(_top(name)) else name)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if _top(fullname) != self._name:
            return None
        module = public_name(fullname)
        file, original = self._file_of(module), find_module(module) if module else None
        places = list(original.submodule_search_locations or ()) if original else []
        holds_files = any(module_name(name).startswith(f"{module}.") for name in self.sources)
        if module and not (file or places or holds_files):
            return None  # a compiled module is found in its package's `places`
        is_package = file is None or file.endswith("/__init__.py")
        spec = ModuleSpec(fullname, self, origin=self.origins.get(file or "", file), is_package=is_package)
        spec.has_location, spec.loader_state = file is not None, file
        spec.submodule_search_locations = places if is_package else None
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Run a module. Its `__file__` is the original's, so that it finds the data files beside that."""
        assert module.__spec__
        if file := module.__spec__.loader_state:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            source, shown_as = self.sources[file], self._shown_as(file)
            # Tracebacks and AutoGraph read the source from here, and must not see a later edit.
            lines = importlib.util.decode_source(source).splitlines(keepends=True)
            linecache.cache[shown_as] = len(source), None, lines, shown_as
            exec(compile(source, shown_as, "exec", dont_inherit=True), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        if level or not self._holds(_top(name)):
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._importlib if module is importlib else module
        module = builtins.__import__(f"{self._name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._name}.{_top(name)}"]

    def _is_own(self, top: str) -> bool:
        """The shipped variants are part of frcnn, and always run as they are installed."""
        return top != "frcnn" and (
            any(_top(module_name(file)) == top for file in self.sources) or is_custom(top)
        )

    def _file_of(self, module: str) -> str | None:
        plain, package = file_names(module)
        if plain in self.sources or package in self.sources:
            return package if package in self.sources else plain
        if not module or (original := source_of(module)) is None:
            return None
        file = package if original.name == "__init__.py" else plain
        self.sources[file], self.origins[file] = original.read_bytes(), str(original)
        return file

    def _shown_as(self, file: str) -> str:
        """A path to the original while that is the same, for editors and debuggers."""
        original = Path(self.origins.get(file, file))
        with suppress(OSError):
            if original.read_bytes() == self.sources[file]:
                return f"{original.parent}/./{original.name}"  # which keeps it apart in `linecache`
        return f"{original} (the run's copy)"


def public_name(module: str) -> str:
    """A module's name without that of its private package."""
    return module.partition(".")[2] if module.startswith(PREFIX) else module


def _top(module: str) -> str:
    return module.partition(".")[0]

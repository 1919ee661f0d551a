"""A copy of the custom code that some settings name. A run keeps one in `code/`, and runs from it."""

import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from frcnn.custom_code.description import Description
from frcnn.custom_code.import_paths import import_callable
from frcnn.custom_code.modules import MAIN, file_names, module_name, source_of
from frcnn.custom_code.private_package import PrivatePackage
from frcnn.disk.files import replacing

# What a notebook or a script defines has no module to copy, so it is kept as it is in memory.
DESCRIPTION = f"{MAIN}.txt"
PICKLE = f"{MAIN}.{sys.implementation.cache_tag}.pickle"  # which only the same version of Python can load


class Code:
    """A copy of custom code, with files known by names such as lab/idea.py. Making one runs none of them.

    Attributes:
        sources: The modules. One that they turn out to import as they run is added.
        origins: The path that each module was copied from.
        held: `DESCRIPTION` and `PICKLE`, if anything is from a notebook or a script.
    """

    def __init__(
        self,
        sources: dict[str, bytes] | None = None,
        origins: dict[str, str] | None = None,
        held: dict[str, bytes] | None = None,
    ) -> None:
        self.sources, self.origins, self.held = sources or {}, origins or {}, held or {}
        self._package: PrivatePackage | None = None
        self._objects: dict[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (self.sources, self.origins, self.held)

    @classmethod
    def read(cls, folder: Path, origins: dict[str, str]) -> "Code":
        sources = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.py")}
        return cls(
            sources, dict(origins), {path.name: path.read_bytes() for path in folder.glob(f"{MAIN}.*")}
        )

    def save(self, folder: Path) -> None:
        """Make `folder` hold these files, and no others that `read` would take."""
        files, earlier = self.sources | self.held, Code.read(folder, {})
        for name, contents in files.items():
            with replacing(folder / name) as file:
                file.write(contents)
        for name in (earlier.sources | earlier.held).keys() - files.keys():
            (folder / name).unlink()

    def digests(self) -> dict[str, str]:
        files = self.sources | self.held
        return {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}

    def has(self, path: str) -> bool:
        """Whether it holds the code of "package.module:name"."""
        files = file_names(path.partition(":")[0])
        return any(file in self.sources for file in files) or path in self._held_paths()

    def completed_by(self, other: "Code") -> "Code":
        """This code, with the files of `other` that it lacks."""
        return Code(other.sources | self.sources, other.origins | self.origins, self.held or other.held)

    def as_it_is_now(self) -> "Code":
        """This code, with each module read again from its original, where that is still there."""
        now = Code(dict(self.sources), dict(self.origins), self.held)
        for file, origin in self.origins.items():
            original = source_of(module_name(file)) or Path(origin)
            if file in self.sources and original.is_file():
                now.sources[file], now.origins[file] = original.read_bytes(), str(original)
        return now

    def import_callable(self, path: str, setting: str) -> Callable[..., Any]:
        """The class or the function that a setting names, from this copy."""
        return import_callable(path, setting, self.find)

    def find(self, path: str) -> Any:
        """The object at "package.module:name". What the copy lacks is taken from the import path."""
        module, _, name = path.partition(":")
        if path in self._held_paths():
            return self._held_objects()[path]
        return attrgetter(name)(self._private_package().import_module(module))

    def _private_package(self) -> PrivatePackage:
        if self._package is None:
            self._package = PrivatePackage.shared(self.sources, self.origins)
            self.sources, self.origins = self._package.sources, self._package.origins
        return self._package

    def _held_paths(self) -> list[str]:
        lines = self.held.get(DESCRIPTION, b"").decode().splitlines()
        return [line.removeprefix("# ") for line in lines if line.startswith("# ")]

    def _held_objects(self) -> dict[str, Any]:
        """The objects in memory, while they are as described, so that they share the caller's globals."""
        if self._objects is None:
            with suppress(KeyError, AttributeError):
                objects = in_memory(self._held_paths())
                if description_of(objects)[0] == self.held[DESCRIPTION]:
                    self._objects = objects
        if self._objects is None:
            if PICKLE not in self.held:
                raise ImportError(
                    "it is from a notebook or a script, and the run has no copy that this Python can load. "
                    f"Define it again as {DESCRIPTION} in the run's code/ describes it"
                )
            self._objects = _Unpickler(self.held[PICKLE], self._private_package()).load()
        return self._objects


def in_memory(paths: Iterable[str]) -> dict[str, Any]:
    """The objects at these paths, in the modules that this process has imported."""
    return {path: attrgetter(path.partition(":")[2])(sys.modules[path.partition(":")[0]]) for path in paths}


def description_of(objects: dict[str, Any]) -> tuple[bytes, set[str]]:
    """The text of `DESCRIPTION` for objects by path, and the paths of what they use from custom modules."""
    modules = {MAIN, *(path.partition(":")[0] for path in objects)}
    by_name = {path.partition(":")[2]: value for path, value in objects.items()}
    description = Description(by_name, modules.__contains__)
    lines = [*(f"# {path}" for path in sorted(objects)), *description.lines]
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"), description.imported


class _Unpickler(pickle.Unpickler):
    """Takes custom modules from a private package, and leaves the caller's own classes as they are."""

    def __init__(self, contents: bytes, package: PrivatePackage) -> None:
        super().__init__(io.BytesIO(contents))
        self._package = package

    def find_class(self, module: str, name: str) -> Any:
        found = attrgetter(name)(self._package.import_module(module))
        if module.startswith("cloudpickle") and name == "subimport":
            return self._package.import_module
        if module.startswith("cloudpickle") and name.startswith("_make_skeleton"):
            # By the id before the last argument, cloudpickle would find the original class and overwrite it.
            return lambda *arguments: found(*arguments[:-2], None, arguments[-1])
        return found

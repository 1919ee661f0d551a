"""Finding a module's source, without running any of it."""

import importlib.util
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

SHIPPED = "frcnn.experiments"
_NEVER_CUSTOM = ("frcnn", "proposal", "tensorflow", "keras", "numpy", "cv2", "pycocotools", "hotcoco")


def find_module(name: str) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, but without importing the packages above it."""
    parent, _, last = name.rpartition(".")
    if not parent or parent in sys.modules:
        try:
            return importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
    package = find_module(parent)
    finders = map(pkgutil.get_importer, (package.submodule_search_locations or ()) if package else ())
    return next(filter(None, (finder.find_spec(last) for finder in finders if finder)), None)


def source_of(module: str) -> Path | None:
    spec = find_module(module)
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def is_custom(module: str, named: str) -> bool:
    """An installed package is a library, unless it is the one that holds the module `named`."""
    top = module.partition(".")[0]
    if top in _NEVER_CUSTOM:
        return module.startswith(SHIPPED)
    if top == named.partition(".")[0]:
        return True
    spec = None if top in sys.stdlib_module_names else find_module(top)
    if spec is None:
        return False
    places = spec.submodule_search_locations or [spec.origin or ""]
    return not any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places)

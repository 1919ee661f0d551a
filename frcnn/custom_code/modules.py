"""Finding a module's source, without running any of it."""

import importlib.util
import pkgutil
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from pathlib import Path

MAIN = "__main__"
SHIPPED = "frcnn.experiments"
_NEVER_CUSTOM = (MAIN, "frcnn", "proposal", "tensorflow", "keras", "numpy", "cv2", "pycocotools", "hotcoco")


def find_module(name: str) -> ModuleSpec | None:
    """Find a module as `importlib.util.find_spec` does, but without importing the packages above it."""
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
    spec = None if module == MAIN else find_module(module)
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def is_custom(module: str, named: Collection[str] = ()) -> bool:
    """Whether a module is the user's own. An installed package is a library, unless it is `named`."""
    top = module.partition(".")[0]
    if top in _NEVER_CUSTOM:
        return module.startswith(SHIPPED)
    if top in named:
        return True
    spec = None if top in sys.stdlib_module_names else find_module(top)
    if spec is None or not (spec.submodule_search_locations or source_of(top)):
        return False
    return not any(map(_is_installed, map(Path, spec.submodule_search_locations or [str(spec.origin)])))


def file_names(module: str) -> tuple[str, str]:
    """The two names that a module's source could have in a copy: as a plain module, and as a package."""
    stem = module.replace(".", "/")
    return f"{stem}.py", f"{stem}/__init__.py"


def module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _is_installed(place: Path) -> bool:
    in_site_packages = bool({"site-packages", "dist-packages"} & set(place.parts))
    return in_site_packages or any(place.parent.glob("*.dist-info"))

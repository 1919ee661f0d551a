"""What a run, or an evaluation of it, was made with."""

import ast
import hashlib
import importlib.util
import pkgutil
import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.machinery import ModuleSpec
from importlib.metadata import packages_distributions, version
from importlib.resources import files
from pathlib import Path
from typing import Any

from frcnn.settings.config import Config

EVALUATION_RECORD = "evaluation.json"
MODULES = ("tensorflow", "keras", "numpy", "cv2", "pycocotools", "hotcoco")
_PACKAGES = ("frcnn", "proposal")


def provenance(config: Config, **details: Any) -> dict[str, Any]:
    providers = packages_distributions()  # cv2 and tensorflow each come under several names
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        **details,
        "code": code_fingerprint(),
        "own_code": own_code_fingerprints([config]),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "packages": {"frcnn": version("frcnn")}
        | {name: version(name) for module in MODULES for name in providers.get(module, ())},
    }


def code_fingerprint() -> str:
    """A hash of both packages' Python source. Unlike a commit, it covers wheels and uncommitted edits."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        root = Path(str(files(package)))
        for path in sorted(root.rglob("*.py")):
            # experiments is inside the package only when installed from a wheel, and counts as own code.
            if not path.is_relative_to(root / "experiments"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def own_modules(configs: Iterable[Config]) -> list[str]:
    paths = (path for config in configs for named in config.own_code.values() for path in named)
    return sorted({path.partition(":")[0] for path in paths})


def own_code_fingerprints(configs: Iterable[Config]) -> dict[str, str]:
    """A hash of each module that the settings name, and of the user's modules that those import.

    Comments and layout do not count. The source is read, and none of it is run.
    """
    waiting, seen, digests = own_modules(configs), set(), {}
    named = {module.partition(".")[0] for module in waiting}
    while waiting:
        module = waiting.pop()
        spec = None if module in seen else find_module(module)
        seen.add(module)
        if spec and spec.origin and spec.origin.endswith(".py") and _is_own(module, Path(spec.origin), named):
            with suppress(SyntaxError):  # importing it will say where
                tree = ast.parse(Path(spec.origin).read_bytes())
                digests[module] = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]
                waiting += _imports(
                    tree, module if spec.submodule_search_locations else module.rpartition(".")[0]
                )
    return dict(sorted(digests.items()))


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


def _is_own(module: str, source: Path, named: set[str]) -> bool:
    """An installed package is a library, unless the settings name it."""
    top = module.partition(".")[0]
    if top in _PACKAGES:
        return module.startswith("frcnn.experiments")
    installed = top in sys.stdlib_module_names or {"site-packages", "dist-packages"} & set(source.parts)
    return top not in MODULES and (top in named or not installed)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that leads nowhere
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))

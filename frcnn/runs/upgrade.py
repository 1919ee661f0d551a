"""A run of an older format as one of today's, in memory. Nothing else knows what an older release did."""

import ast
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from frcnn.custom_code.modules import SHIPPED, source_of
from frcnn.disk.yaml_files import read_yaml
from frcnn.errors import InputError
from frcnn.runs.inputs import code_digests
from frcnn.settings.config import Flat, known_settings, shipped_recipes, validate

FORMAT = 2

_OLD_MODULES = re.compile(rf"^{re.escape(SHIPPED)}\.(second_round|third_round):")
# These read the proposals directly, with this loss. Format 1 had to name a path, and named an idle one.
_NEEDS_NO_PATH = {"Joint": "head_class", "Worth": "ranking", "Charge": "charge"}
# What the recipes with SGD load.
_RESNET50_NOW_AND_THEN = ("timm/resnet50.tv_in1k", "timm/resnet50.a1_in1k")
# The first release of format 1 kept no ledger of what it wrote in a study's folder, or in an evaluation's.
_UNLISTED = [
    *("report.md", "results.csv", "effects.png", "training.png", "evaluated_with.yaml"),
    *("metrics.json", "truth.json", "precision_recall.png", "detections.json", "detections.png"),
]


def upgrade(record: dict[str, Any], settings_file: Path) -> tuple[dict[str, Any], Flat]:
    """A run's record and its settings, as today's format has them."""
    if record["format"] > FORMAT:
        raise InputError(
            f"{settings_file.parent} has format {record['format']}, and this frcnn reads up to {FORMAT}: "
            "upgrade it"
        )
    settings = known_settings(read_yaml(settings_file), str(settings_file))
    if record["format"] == FORMAT:
        return record, settings
    settings = as_meant(settings, record["format"])
    settings["data.bit_depth"] = settings.get("data.bit_depth") or "brightest"
    data = record["data"]
    added = {
        "format": FORMAT,
        "began_in": record["format"],
        "data": data | {"scored": data["val"]} if data else {},
        "custom_code": _custom_code(record["starts"][-1].get("own_code", {}), settings),
        "first_weights": {},
        "default_recipe": "demo",
        "unlisted": [] if "own_code" in record["starts"][0] else _UNLISTED,
    }
    return record | added, settings


def recipe_as_it_was(path: Path, began_in: int) -> Path:
    """For a command that goes on with an older run or study. One shipped recipe has changed."""
    if began_in < FORMAT and path == shipped_recipes() / "dinov2_cpu.yaml":
        return shipped_recipes() / "recorded" / path.name
    return path


def as_meant(stated: Flat, began_in: int, like: Flat | None = None) -> Flat:
    """Settings that were written for an older format, with each default that has changed written out.

    A command that continues a run may as well be written for today. So given the run's settings as `like`, an
    old default is used only where the run has it.
    """
    if began_in == FORMAT:
        return stated
    values = {key: _renamed(value) for key, value in stated.items()}
    defaults: Flat = {"data.split_by": "id", "data.merge_duplicates": False}
    for group in {key.rpartition(".")[0] for key in values if re.match(r"gradient\.|cuts\.", key)}:
        old: Flat = {f"{group}.paths": ("sampling",)}
        if group == "gradient":
            old["gradient.losses"] = ("head_class", "head_box")
        if values.get(f"{group}.rule", "stop") == "stop":
            values = {
                key: value for key, value in values.items() if key not in old or old[key] != _tuple(value)
            }
        else:
            defaults |= old
    values = {
        key: value for key, value in defaults.items() if like is None or like.get(key) == value
    } | values
    if like and (values.get("model.weights"), like["model.weights"]) == _RESNET50_NOW_AND_THEN:
        values["model.weights"] = like["model.weights"]
    variant = re.fullmatch(rf"{SHIPPED}\.variants:(?:Dense)?(\w+)", values.get("method.name") or "")
    idle = ("targets",), (_NEEDS_NO_PATH.get(variant[1]) if variant else None,)
    as_written = _tuple(values.get("gradient.paths")), _tuple(values.get("gradient.losses"))
    if as_written == idle and not (like and like["gradient.paths"]):
        values["gradient.paths"] = ()
    return values


def _renamed(value: Any) -> Any:
    return _OLD_MODULES.sub(f"{SHIPPED}.variants:", value) if isinstance(value, str) else value


def _tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _custom_code(modules: Mapping[str, str], settings: Flat) -> dict[str, str]:
    """Format 1 has digests of whole modules. If they still hold, the code is what it is now."""
    modules = {name: digest for name, digest in modules.items() if not name.startswith(SHIPPED)}
    if not modules:
        return {}
    named = [path for paths in validate(settings).custom_code.values() for path in paths]
    paths = [path for path in named if path.partition(":")[0] in modules]
    if all(digest in _module_digests(name) for name, digest in modules.items()):
        return code_digests({"": paths}, trusted=False)
    return {path: str(modules[path.partition(":")[0]]) for path in paths}


def _module_digests(module: str) -> Iterator[str]:
    """Of the module, and of what it was before each new class or function was added at its end."""
    source = source_of(module)
    if source is None:
        return
    with suppress(SyntaxError):
        tree = ast.parse(source.read_bytes())
        while True:
            yield hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]
            added = tree.body.pop() if tree.body else None
            if not isinstance(added, ast.ClassDef | ast.FunctionDef) or added.decorator_list:
                return
            if re.search(rf"\b{added.name}\b", ast.unparse(tree)):
                return

"""Recipes and `--set` overrides to checked, frozen settings."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from importlib import resources
from io import StringIO
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from ruamel.yaml import YAML

from frcnn.errors import InputError
from frcnn.settings.data import LOCATION_FIELDS, DataSettings
from frcnn.settings.inference import InferenceSettings
from frcnn.settings.model import ModelSettings, ProposalSettings
from frcnn.settings.train import GradientSettings, TrainSettings
from frcnn.yaml_files import parse_yaml, read_yaml

Flat = dict[str, Any]  # values by dotted key, such as "train.steps"


@with_config(ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True))
@dataclass(frozen=True)
class Config:
    """Every setting of a run. docs/settings.md describes them."""

    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    proposals: ProposalSettings = field(default_factory=ProposalSettings)
    gradient: GradientSettings = field(default_factory=GradientSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    test: InferenceSettings = field(default_factory=InferenceSettings)

    def __post_init__(self) -> None:
        if not self.gradient.live:
            return
        if ":" in self.gradient.rule and self.proposals.implementation == "graph":
            raise ValueError(
                "your own gradient.rule runs in NumPy, and needs proposals.implementation=py_func"
            )
        if not any(getattr(self.train.loss_weights, name) for name in self.gradient.losses):
            raise ValueError("gradient.losses all have weight 0 in train.loss_weights, so nothing is carried")


def load_config(
    recipe: str | Path = "demo", overrides: Iterable[str] = (), last: Flat | None = None
) -> Config:
    """A recipe's settings, then each "KEY=VALUE" of `overrides`, then those in `last`."""
    return _validate(_read_recipe(find_yaml(str(recipe), Path())) | parse_overrides(overrides) | (last or {}))


def with_settings(config: Config, changes: Flat) -> Config:
    """`config` with some settings changed."""
    return _validate(flatten(config) | changes)


def with_absolute_paths(config: Config) -> Config:
    """So that a run's data is found from any folder."""
    values = flatten(config)
    keys = [f"data.{name}" for name in LOCATION_FIELDS]
    return _validate(
        values | {key: str(Path(values[key]).expanduser().resolve()) for key in keys if values[key]}
    )


def other_data(root: str | None) -> list[str]:
    """Overrides for a run's settings and a new `--data`: its explicit paths would win over the new root."""
    return [f"data.{name}=null" for name in LOCATION_FIELDS] if root else []


def parse_overrides(overrides: Iterable[str]) -> Flat:
    """ "KEY=VALUE" texts, whose values are YAML."""
    values: Flat = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: expected KEY=VALUE, such as train.steps=500")
        values |= known_settings({key.strip(): parse_yaml(text, f"--set {override}")}, "--set")
    return values


def flatten(config: Config) -> Flat:
    return dict(_leaves(asdict(config)))


def to_yaml(config: Config) -> str:
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(TypeAdapter(Config).dump_python(config, mode="json", warnings=False), text)
    return text.getvalue()


def find_yaml(name: str, folder: Path, kind: str = "recipes") -> Path:
    """The file `name` in `folder`, or the shipped one of that name among "recipes" or "studies"."""
    if (folder / name).is_file():
        return (folder / name).resolve()
    shipped = Path(str(resources.files("frcnn.experiments"))) / ("" if kind == "recipes" else kind)
    if (shipped / f"{name}.yaml").is_file():
        return shipped / f"{name}.yaml"
    names = ", ".join(sorted(path.stem for path in shipped.glob("*.yaml")))
    raise InputError(f"{name} is neither a file nor one of the {kind} {names}")


def _read_recipe(path: Path, children: tuple[Path, ...] = ()) -> Flat:
    if path in children:
        raise InputError(f"{path} is its own base")
    tree = read_yaml(path)
    inherited = {}
    if "base" in tree:
        inherited = _read_recipe(find_yaml(str(tree.pop("base")), path.parent), (*children, path))
    return inherited | known_settings(tree, str(path))


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        # No setting lies deeper.
        if isinstance(value, Mapping) and prefix.count(".") < 2:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def known_settings(tree: Mapping[str, Any], source: str) -> Flat:
    """`tree` by dotted key, refusing a key that is no setting."""
    valid = flatten(Config())
    values = {}
    for key, value in _leaves(tree):
        if key in values:
            raise InputError(f"{source}: {key} is given twice")
        if isinstance(value, bool) and key in valid and not isinstance(valid[key], bool):
            raise InputError(f"{source}: {key} cannot be {value}")  # pydantic would take it for a number
        members = [name for name in valid if name.startswith(f"{key}.")]
        if key in valid:
            values[key] = value
        elif not members:
            # The right name in the wrong group is likelier than a similar name in the given group.
            moved = [name for name in valid if name.rpartition(".")[2] == key.rpartition(".")[2]]
            nearest = difflib.get_close_matches(key, moved or list(valid), n=1, cutoff=0)[0]
            raise InputError(f"{source}: there is no setting {key}. The nearest is {nearest}")
        elif value is not None:  # None is a group whose lines are all commented out
            raise InputError(f"{source}: {key} is a group; name one of its settings, such as {members[0]}")
    return values


def _validate(values: Flat) -> Config:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *groups, name = key.split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[name] = value
    try:
        return TypeAdapter(Config).validate_python(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str)) or "settings"
        if first["type"] == "value_error":
            raise InputError(f"{key}: {first['ctx']['error']}") from None
        problem = "Input should be a list, written [a, b]" if first["type"] == "tuple_type" else first["msg"]
        raise InputError(f"{key} cannot be {values.get(key, first['input'])!r}: {problem}") from None

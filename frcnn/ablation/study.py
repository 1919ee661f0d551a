"""A study file, to the settings of each of its runs."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from frcnn.config import Config, Flat, find_yaml, known_settings, load_config, with_absolute_paths
from frcnn.errors import InputError
from frcnn.yaml_files import read_yaml

ArmName = Annotated[
    str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")
]  # it names a folder and a table's row


class _StudyFile(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    recipe: str
    settings: dict[str, Any] | None = None
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)]
    baseline: str
    arms: Annotated[dict[ArmName, dict[str, Any] | None], Field(min_length=2)]
    planned: list[str] = []


class Trial(NamedTuple):
    """One arm at one seed."""

    arm: str
    seed: int
    config: Config

    def folder(self, out: Path) -> Path:
        return out / "runs" / self.arm / f"seed{self.seed}"


class Study(NamedTuple):
    name: str
    arms: dict[str, Flat]  # what each changes; the baseline comes first
    planned: tuple[str, ...]  # the arms whose comparison with the baseline was fixed beforehand
    trials: list[Trial]  # seed by seed, so that a study stopped early has whole pairs


def load_study(name: str, overrides: Flat) -> Study:
    """`overrides` apply to every arm, under the arm's own settings."""
    path = find_yaml(name, Path(), "studies")
    try:
        file = _StudyFile.model_validate(read_yaml(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    for arm in (file.baseline, *file.planned):
        if arm not in file.arms:
            raise InputError(f"{path}: {arm} is not one of the arms {', '.join(file.arms)}")
    for what, values in (("seeds", file.seeds), ("baseline and planned", [file.baseline, *file.planned])):
        if len(set(values)) < len(values):
            raise InputError(f"{path}: something is listed twice in {what}")

    recipe = find_yaml(file.recipe, path.parent)
    shared = known_settings(file.settings or {}, f"{path}, settings") | overrides
    arms = {
        arm: known_settings(file.arms[arm] or {}, f"{path}, arm {arm}") for arm in (file.baseline, *file.arms)
    }
    if any("train.seed" in changes for changes in (shared, *arms.values())):
        raise InputError(f"{path}: train.seed comes from seeds, which is what pairs the arms")

    def trial(arm: str, seed: int) -> Trial:
        try:
            return Trial(
                arm,
                seed,
                with_absolute_paths(load_config(recipe, (), shared | arms[arm] | {"train.seed": seed})),
            )
        except InputError as error:
            raise InputError(f"{path}, arm {arm}: {error}") from None

    return Study(
        path.stem, arms, tuple(file.planned), [trial(arm, seed) for seed in file.seeds for arm in arms]
    )

"""A study file, to the settings of each of its runs and the metrics that compare them."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, ValidationError

from frcnn.ablation.datasets import Datasets
from frcnn.ablation.fitted import fitted_as_run, fitted_to_the_data
from frcnn.ablation.grid import crossed
from frcnn.ablation.links import Links, in_order, links_in, resolved
from frcnn.ablation.memo import Memo, MemoizedRun
from frcnn.ablation.metrics import EVALUATION_NAME, Metric, parse_metric
from frcnn.ablation.trials import Evaluation, Trial, run_folder
from frcnn.custom_code.import_paths import import_path
from frcnn.disk.yaml_files import read_yaml
from frcnn.errors import InputError
from frcnn.prepare.recipes import stated_settings
from frcnn.runs.checkpoints import checkpoint_name
from frcnn.runs.run import Run
from frcnn.settings.config import (
    Config,
    Flat,
    find_yaml,
    known_settings,
    validate,
    with_absolute_paths,
    with_settings,
)

MAX_RUNS = 10_000
_USUAL_METRICS = ("AP", "AP50", "AP75", "proposal_recall.100")
_TRAINING_GROUPS = ("train", "gradient", "cuts", "model")

_ArmName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=100)]  # it names a folder
_EvaluationName = Annotated[str, Field(pattern=f"^{EVALUATION_NAME}$", max_length=100)]
_Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]
_MetricName = Annotated[str, BeforeValidator(lambda given: import_path(given) if callable(given) else given)]
_MAY_BE_EMPTY = BeforeValidator(lambda given: {} if given is None else given)


class _Changes(BaseModel):
    """Changes to a recipe: every key that is not declared here is a setting."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    def settings(self, source: str) -> Flat:
        return known_settings(self.model_extra or {}, source)


class _Arm(_Changes):
    grid: _Grid = {}


class _Evaluation(_Changes):
    split: str | None = None
    checkpoint: str = "last"


class _StudyFile(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    recipe: Annotated[
        str, BeforeValidator(lambda given: os.fspath(given) if isinstance(given, Path) else given)
    ]
    settings: dict[str, Any] | None = None
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)]
    baseline: str | None = None
    arms: dict[_ArmName, Annotated[_Arm, _MAY_BE_EMPTY]] = {}
    grid: _Grid = {}
    planned: list[str] = []
    evaluations: dict[_EvaluationName, Annotated[_Evaluation, _MAY_BE_EMPTY]] = {}
    metric: _MetricName = "AP"
    secondary: list[_MetricName] | None = None
    margin: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    labels: dict[str, Annotated[str, Field(max_length=200)]] = {}


class Question(NamedTuple):
    """What an arm's verdict answers."""

    metric: str
    baseline: str
    margin: float | None
    planned: bool


class Study(NamedTuple):
    name: str
    arms: dict[str, Flat]  # what each changes; the baseline comes first
    planned: tuple[str, ...]  # the arms whose comparison with the baseline was fixed beforehand
    trials: list[Trial]  # seed by seed, so that a study stopped early has whole pairs
    metrics: tuple[Metric, ...]  # the primary one comes first
    margin: float | None  # a difference in the primary metric that is too small to matter
    recipes: tuple[Path, ...]  # the runs whose config.yaml is its recipe, or a base of that
    labels: Mapping[str, str] = {}  # for the paper's table, by the name of an arm or a metric
    look: int = 0  # how many times its folder has given verdicts on other seeds
    asked_again: Mapping[str, Question] = {}  # by arm, the other question that its first verdict was on

    @property
    def baseline(self) -> str:
        return next(iter(self.arms))

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(trial.seed for trial in self.trials))

    def question(self, arm: str) -> Question:
        return Question(self.metrics[0].name, self.baseline, self.margin, arm in self.planned)

    def shard(self, index: int, count: int) -> list[Trial]:
        """Whole seeds. With a machine for each arm, the machines' differences would pass for the arms'."""
        seeds = set(self.seeds[index::count])
        return [trial for trial in self.trials if trial.seed in seeds]

    def against(self, baseline: str) -> "Study":
        """Comparisons with another baseline than the study's own were not planned."""
        if baseline not in self.arms:
            raise InputError(f"--baseline {baseline} is not one of the arms {', '.join(self.arms)}")
        if baseline == self.baseline:
            return self
        return self._replace(arms={baseline: self.arms[baseline]} | self.arms, planned=())


def load_study(
    study: str | Mapping[str, Any],
    overrides: Flat,
    out: Path | None = None,
    trust_code: bool = False,
    datasets: Datasets | None = None,
) -> Study:
    """`overrides` apply to every arm, under the arm's own settings.

    A study keeps the defaults of the release that began its folder `out`. Without `datasets`, what is
    left to the data and has not been run has its usual value.
    """
    if isinstance(study, str):
        path = find_yaml(study, Path(), "studies")
        tree, source = read_yaml(path), str(path)
    else:  # as if it were a file here, named after its folder
        path = Path(f"{out.resolve().name if out else 'study'}.yaml")
        tree, source = dict(study), "the study"
    try:
        return _study(_StudyFile.model_validate(tree), path, overrides, out, trust_code, datasets)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{source}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _study(
    file: _StudyFile,
    path: Path,
    overrides: Flat,
    out: Path | None,
    trust_code: bool,
    datasets: Datasets | None,
) -> Study:
    arms, planned = _arms(file)
    shared = known_settings(file.settings or {}, "settings") | overrides
    if any("train.seed" in changes for changes in (shared, *arms.values())):
        raise InputError("train.seed comes from seeds, which is what pairs the arms")
    _refuse_repeats("seeds", file.seeds)
    _refuse_repeats("evaluations", list(file.evaluations))

    recipe = find_yaml(file.recipe, path.parent)
    begun = _a_run_of_each(arms, file.seeds, out) if out else {}
    by_arm, of_arms = {}, {}
    for arm, changes in arms.items():
        try:
            stated = stated_settings(
                recipe, shared | changes, None, trust_code, begun.get(arm), [*begun.values()]
            )
            by_arm[arm] = _trials(arm, stated.values, file, list(arms), out or Path())
        except InputError as error:
            raise InputError(f"arm {arm}: {error}") from None
        of_arms[arm] = stated.values
        changes |= stated.reread
    metrics = _metrics(file)
    if unknown := file.labels.keys() - arms.keys() - {metric.name for metric in metrics}:
        raise InputError(f"labels: {min(unknown)} is none of the study's arms or metrics")
    if file.margin and file.margin >= 1 and not metrics[0].own:
        raise InputError(
            f"margin: {file.margin:g} is more than {metrics[0].name} can change. A point is 0.01"
        )
    fitted = fitted_to_the_data(of_arms, datasets) if datasets else fitted_as_run(of_arms, begun)
    for arm, settled in fitted.items():
        if settled != of_arms[arm]:
            by_arm[arm] = _trials(arm, settled, file, list(arms), out or Path())
    order = in_order({arm: own[0].links for arm, own in by_arm.items()})
    trials = [by_arm[arm][number] for number in range(len(file.seeds)) for arm in order]
    return Study(
        path.stem,
        arms,
        planned,
        trials,
        metrics,
        file.margin,
        tuple(run.path for run in stated.runs),
        file.labels,
    )


def _trials(arm: str, settings: Flat, file: _StudyFile, arms: list[str], out: Path) -> list[Trial]:
    """One for each seed."""

    def at(seed: int) -> Trial:
        def linked(values: Flat) -> tuple[Flat, Links]:
            links = links_in(values, arms)
            return values | resolved(links, lambda other: run_folder(out, other, seed).path), links

        values, links = linked(settings)
        config = with_absolute_paths(validate(values | {"train.seed": seed}))
        evaluations = tuple(
            _evaluation(name, written, config, *linked(written.settings(f"evaluation {name}")))
            for name, written in file.evaluations.items()
        )
        return Trial(arm, seed, config, evaluations, links)

    first = at(file.seeds[0])
    if first.links or any(each.links for each in first.evaluations):
        return [at(seed) for seed in file.seeds]
    # Far quicker than validating again.
    train = first.config.train
    return [
        first._replace(seed=seed, config=replace(first.config, train=replace(train, seed=seed)))
        for seed in file.seeds
    ]


def _a_run_of_each(arms: Iterable[str], seeds: list[int], out: Path) -> dict[str, Run]:
    begun: dict[str, Run] = {}
    memo = Memo(out)
    for arm in arms:
        folders = (run_folder(out, arm, seed) for seed in seeds)
        if folder := next((folder for folder in folders if folder.has_begun), None):
            begun[arm] = MemoizedRun(folder, memo)
    return begun


def _arms(file: _StudyFile) -> tuple[dict[str, Flat], tuple[str, ...]]:
    """Every arm, with the baseline first, and those that are planned."""
    written = file.arms | ({"grid": _Arm(grid=file.grid)} if file.grid else {})
    if file.grid and "grid" in file.arms:
        raise InputError("the name grid stands for the arms of the grid: call the arm something else")
    runs = len(file.seeds) * sum(math.prod(map(len, arm.grid.values())) for arm in written.values())
    if runs > MAX_RUNS:
        raise InputError(f"its seeds and arms make {runs:,} runs, and a study may have {MAX_RUNS:,}")

    families: dict[str, list[str]] = {}
    arms: dict[str, Flat] = {}
    for family, arm in written.items():
        own, prefix = arm.settings(f"arm {family}"), family * (family in file.arms)
        for label, changes in crossed(arm.grid):
            name = "_".join(filter(None, [prefix, label]))
            families.setdefault(family, []).append(name)
            arms[name] = own | known_settings(changes, "grid")
    _refuse_repeats("the arms", [name for family in families.values() for name in family])
    if len(arms) < 2:
        raise InputError("a study compares at least 2 arms, from arms or from grid")

    baseline = file.baseline or next(iter(arms))
    # The name of an arm with a grid stands for all that come from it.
    planned = [
        arm
        for name in file.planned
        for arm in families.get(name, [name])
        if arm != baseline or name == baseline
    ]
    for name in (baseline, *planned):
        if name not in arms:
            raise InputError(f"{name} is not one of the arms {', '.join(arms)}")
    _refuse_repeats("baseline and planned", [baseline, *planned])
    return {baseline: arms[baseline]} | arms, tuple(planned)


def _evaluation(name: str, written: _Evaluation, config: Config, changes: Flat, links: Links) -> Evaluation:
    for key in changes:
        if key.partition(".")[0] in _TRAINING_GROUPS:
            raise InputError(f"evaluation {name}: {key} is fixed by training. Change it in an arm")
    checkpoint = checkpoint_name(written.checkpoint)
    if checkpoint == "best" and not config.train.evaluate_every:
        raise InputError(f"evaluation {name}: a best checkpoint is kept only with train.evaluate_every")
    changed = with_absolute_paths(with_settings(config, changes))
    return Evaluation(name, written.split, checkpoint, changes, changed, links)


def _metrics(file: _StudyFile) -> tuple[Metric, ...]:
    primary = parse_metric(file.metric, file.evaluations)
    if file.secondary is None:
        secondary = [
            parse_metric(name, ())._replace(evaluation=primary.evaluation) for name in _USUAL_METRICS
        ]
        secondary += [primary._replace(evaluation=name) for name in file.evaluations]
    else:
        secondary = [parse_metric(name, file.evaluations) for name in file.secondary]
    return tuple(dict.fromkeys([primary, *secondary]))


def _refuse_repeats(where: str, values: list[Any]) -> None:
    """Case is ignored, as some file systems do."""
    for value, count in Counter(str(value).lower() for value in values).items():
        if count > 1:
            raise InputError(f"{value} is listed twice in {where}")

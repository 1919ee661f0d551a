"""The settings that a study's recipe leaves to the data, which all of its arms share."""

from collections.abc import Mapping

from frcnn.ablation.datasets import Datasets
from frcnn.data.survey import inventory_of_split
from frcnn.prepare.fit import describe, fit
from frcnn.prepare.start import start
from frcnn.runs.run import Run
from frcnn.settings.config import Flat, flatten, validate, with_absolute_paths
from frcnn.settings.fit import SCHEDULE, Decision, left_open

_OF_EACH_ARM = (*SCHEDULE, "train.rates")  # they follow the arm's own batch, optimizer and start


def fitted_to_the_data(arms: Mapping[str, Flat], datasets: Datasets) -> dict[str, Flat]:
    """Each choice is made for the first arm that leaves it open. All start from `pretrained`, or none."""
    shown = _shared_start(arms, datasets)
    chosen = _values(shown)
    settled: dict[str, Flat] = {}
    for arm, stated in arms.items():
        so_far = _with(chosen, stated)
        config, values = with_absolute_paths(validate(so_far)), {}
        if _shared(so_far) and not config.data.generated:
            training = inventory_of_split(datasets.shared(config.data).train)
            _, decisions = fit(config, _shared(so_far), training)
            new = [decision for decision in decisions if decision not in shown]
            shown += [each._replace(topic=f"{each.topic} of {arm}") if settled else each for each in new]
            values = _values(decisions)
        settled[arm] = _with(chosen | values, stated)
        chosen |= {key: values[key] for key in values.keys() - _OF_EACH_ARM}
    if shown:
        print(describe(shown))
    return settled


def _shared_start(arms: Mapping[str, Flat], datasets: Datasets) -> list[Decision]:
    """Each arm may have a backbone, or scored images, of its own."""
    configs = [with_absolute_paths(validate(x)) for x in arms.values() if "train.init_from" in left_open(x)]
    on_real_data = {(config.model, config.data): config for config in configs if not config.data.generated}
    decisions = [start(config, datasets.shared(config.data).val.examples) for config in on_real_data.values()]
    return sorted(decisions, key=lambda each: each.values["train.init_from"] is not None)[:1]


def fitted_as_run(arms: Mapping[str, Flat], begun: Mapping[str, Run]) -> dict[str, Flat]:
    """Each arm's fitted settings as its runs recorded them, so that a report needs no data."""
    return {
        arm: _with(flatten(begun[arm].settings), stated) if arm in begun else stated
        for arm, stated in arms.items()
    }


def _values(decisions: list[Decision]) -> Flat:
    return {key: value for decision in decisions for key, value in decision.values.items()}


def _with(chosen: Flat, stated: Flat) -> Flat:
    if stated.get("train.crop"):  # which a tile would overrule
        chosen = chosen | {"train.tile": None}
    return stated | {key: chosen[key] for key in _shared(stated) if key in chosen}


def _shared(stated: Flat) -> Flat:
    """A length in epochs gives each arm steps of its own."""
    return {key: value for key, value in left_open(stated).items() if (key, value) != ("train.steps", None)}

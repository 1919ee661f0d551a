"""The settings that a study's recipe leaves to the data, which all of its arms share."""

from collections.abc import Mapping

from frcnn.data.splits import load_training
from frcnn.data.survey import inventory_of_split
from frcnn.fitting.fit import describe, fit
from frcnn.runs.run import Run
from frcnn.settings.config import Flat, flatten, validate
from frcnn.settings.fit import left_open


def with_shared_choices(
    arms: Mapping[str, Flat], begun: Mapping[str, Run], read_data: bool
) -> dict[str, Flat]:
    """A choice that has been run holds. Any other is made for the first arm that leaves it open."""
    chosen: Flat = {}
    for arm, run in begun.items():
        values = flatten(run.settings)
        chosen = {key: values[key] for key in _shared(arms[arm])} | chosen
    settled = {}
    for arm, stated in arms.items():
        stated = stated | {key: chosen[key] for key in _shared(stated) if key in chosen}
        config = validate(stated)
        if read_data and _shared(stated) and not config.data.generated:
            _, decisions = fit(config, _shared(stated), inventory_of_split(load_training(config.data)[0]))
            print(describe(decisions))
            new = {key: value for decision in decisions for key, value in decision.values.items()}
            chosen |= new
            stated |= new
        settled[arm] = stated
    return settled


def _shared(stated: Flat) -> Flat:
    """A length in epochs gives each arm steps of its own."""
    return {key: value for key, value in left_open(stated).items() if (key, value) != ("train.steps", None)}

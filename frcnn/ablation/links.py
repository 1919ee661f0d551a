"""`arm:NAME` in a study's settings: the run of that arm at the same seed."""

from collections.abc import Callable, Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from frcnn.errors import InputError
from frcnn.settings.config import Flat

_PREFIX = "arm:"
_TAKE_A_RUN = ("train.init_from", "proposals.source")

Links = dict[str, str]  # an arm, by the setting that names it


def links_in(settings: Flat, arms: Collection[str]) -> Links:
    links = {}
    for key in _TAKE_A_RUN:
        if isinstance(value := settings.get(key), str) and value.startswith(_PREFIX):
            links[key] = value.removeprefix(_PREFIX)
            if links[key] not in arms:
                raise InputError(f"{key}: {links[key]} is not one of the arms {', '.join(arms)}")
    return links


def resolved(links: Links, folder_of: Callable[[str], Path]) -> Flat:
    return {key: str(folder_of(arm).resolve()) for key, arm in links.items()}


def as_written(links: Links) -> Flat:
    return {key: f"{_PREFIX}{arm}" for key, arm in links.items()}


def in_order(links: Mapping[str, Links]) -> list[str]:
    """The arms, each after those that it needs, and otherwise as they are."""
    try:
        TopologicalSorter({arm: own.values() for arm, own in links.items()}).prepare()
    except CycleError as error:
        raise InputError(f"these arms wait for one another: {' -> '.join(error.args[1])}") from None
    ordered: dict[str, None] = {}

    def add(arm: str) -> None:
        if arm not in ordered:
            for needed in links[arm].values():
                add(needed)
            ordered[arm] = None

    for arm in links:
        add(arm)
    return list(ordered)

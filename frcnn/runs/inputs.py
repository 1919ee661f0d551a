"""What a run was made from, by content. Resuming, scoring and studies all ask `disagreements`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from frcnn.settings.config import Config

Kind = Literal["data", "code", "weights", "precision", "proposals"]
_SPLITS = {"train": "the training split", "val": "the validation split", "scored": "the scored images"}


class Sighting(NamedTuple):
    """One input, as it was in one place."""

    kind: Kind
    what: str
    digest: str
    where: str
    named_by: Hashable = None  # in a study, the settings that ask for it. Other arms may ask for another.


@dataclass(frozen=True)
class Inputs:
    """What is not known is left out, and agrees with anything."""

    data: Mapping[str, str] = field(default_factory=dict)  # fingerprints, by the keys of `_SPLITS`
    weights: Mapping[str, str] = field(default_factory=dict)  # initial: "digest", and any hub "revision"
    precision: str = "auto"
    source: str | None = None  # a digest of `proposals.source`

    @classmethod
    def of_record(cls, record: Mapping[str, Any], settings: Config) -> "Inputs":
        data, weights = dict(record["data"]), dict(record["first_weights"])
        return cls(data, weights, settings.model.precision, record.get("proposal_source"))

    def as_record(self) -> dict[str, Any]:
        return {
            "data": self.data,
            "first_weights": self.weights,
            "proposal_source": self.source,
        }

    def sightings(self, where: str, asked: Config | None = None) -> Iterator[Sighting]:
        """`asked` are the settings of a study's arm."""
        for split, digest in self.data.items():
            yield Sighting("data", _SPLITS[split], digest, where, asked and asked.data)
        if self.weights:
            named_by = asked and (asked.model.weights, asked.train.init_from)
            yield Sighting("weights", "the initial weights", self.weights["digest"][:16], where, named_by)
        if self.source:
            yield Sighting(
                "proposals", "proposals.source", self.source, where, asked and asked.proposals.source
            )
        if self.precision != "auto":
            yield Sighting(
                "precision", "model.precision", self.precision, where, asked and asked.model.precision
            )


def disagreements(sightings: Iterable[Sighting]) -> list[tuple[Kind, str]]:
    """A line for each input that was not the same everywhere."""
    places: dict[tuple[Kind, str, Hashable], dict[str, str]] = defaultdict(dict)
    for kind, what, digest, where, named_by in sightings:
        places[kind, what, named_by].setdefault(digest, where)
    return [
        (kind, f"{what} changed: {', '.join(f'{digest} {where}' for digest, where in seen.items())}")
        for (kind, what, _), seen in places.items()
        if len(seen) > 1
    ]


def changes_since(recorded: Inputs, present: Inputs) -> list[str]:
    return [line for _, line in disagreements([*recorded.sightings("in the run"), *present.sightings("now")])]

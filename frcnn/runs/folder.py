"""A run's identity: run.json and config.yaml. docs/runs.md describes the format."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from frcnn.data.records import Category
from frcnn.disk.files import write_text
from frcnn.disk.outputs import claim
from frcnn.errors import InputError
from frcnn.evaluation.report import EVALUATION_FILES
from frcnn.settings.config import Config, flatten, load_config, to_yaml
from frcnn.settings.data import LOCATION_FIELDS

FORMAT = 1

# Settings that may change when a run resumes. The last two change the order of sums, and nothing else.
FREE_SETTINGS = (
    *(f"data.{name}" for name in LOCATION_FIELDS),
    "proposals.backend",
    "test.scorer",
    "train.workers",
    "train.feature_cache_gb",
    "train.log_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.evaluate_every",
    "train.devices",
    "train.images_per_pass",
)
_WRITTEN = ("config.yaml", "log.jsonl", "validation.jsonl", "checkpoints", "losses.png", *EVALUATION_FILES)


class Run(NamedTuple):
    path: Path
    config: Config
    classes: tuple[Category, ...]
    data: dict[str, str]  # a fingerprint of each split; empty for imported weights
    starts: list[dict[str, Any]]  # the code and packages of each process that worked on it
    ended_at: int | None = None  # the step at which a callback ended it


def is_run(path: Path) -> bool:
    return (path / "run.json").is_file() and (path / "config.yaml").is_file()


def open_run(path: Path, overrides: Iterable[str] = ()) -> Run:
    """The NMS back end that trained a run may be missing here, and changes no result, so it is reset."""
    if not is_run(path):
        problem = (
            "is not a run folder: it lacks run.json or config.yaml" if path.exists() else "does not exist"
        )
        raise InputError(f"{path} {problem}")
    try:
        record = json.loads((path / "run.json").read_bytes())
        if record["format"] > FORMAT:
            raise InputError(
                f"{path} has format {record['format']}, and this frcnn reads up to {FORMAT}: upgrade it"
            )
        classes = tuple(Category(row["id"], row["name"]) for row in record["classes"])
        config = load_config(path / "config.yaml", ["proposals.backend=auto", *overrides])
        return Run(path, config, classes, record["data"], record["starts"], record.get("ended_at"))
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path / 'run.json'} is damaged ({error!r})") from None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only process that writes to a run. The system lifts the lock however the process ends."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is writing to {path}. Wait for it, or choose another --out"
        ) from None
    with held:
        yield


def check_continuation(path: Path, config: Config, data: dict[str, str]) -> None:
    """Refuse unless `path` is free, or holds a run that these settings and this data would continue."""
    if not is_run(path):
        # A kill in the first moments leaves our own run.json alone.
        ours = (path / "run.json").is_file() and b'"starts"' in (path / "run.json").read_bytes()
        claim(path, _WRITTEN if ours else ("run.json", *_WRITTEN), by="train")
        return
    run = open_run(path)
    old, new = flatten(run.config), flatten(config)
    for key in (
        "data.bit_depth",
        "train.steps",
    ):  # where null, they followed from the data when the run began
        new[key] = new[key] or old[key]
    if old["train.feature_cache"] and new["train.feature_cache"]:  # where it lies does not matter
        new["train.feature_cache"] = old["train.feature_cache"]
    differences = [
        f"{key} was {json.dumps(old.get(key))}, and is now {json.dumps(new.get(key))}"
        for key in new | old
        if old.get(key) != new.get(key) and key not in FREE_SETTINGS
    ]
    differences += [
        f"the {split} images or annotations differ" for split in data if run.data.get(split) != data[split]
    ]
    if differences:
        advice = f". To build on its weights, add --init-from {path}" * (path / "checkpoints").exists()
        raise InputError(
            "\n  ".join([f"{path} holds a different run:", *differences]) + f"\nChoose another --out{advice}"
        )


def record_start(
    path: Path, config: Config, classes: Sequence[Category], data: dict[str, str], start: dict[str, Any]
) -> None:
    """Create the run, or add this start to its history."""
    earlier = json.loads((path / "run.json").read_bytes()) if is_run(path) else {"starts": []}
    table = [category._asdict() for category in classes]
    record = earlier | {
        "format": FORMAT,
        "classes": table,
        "data": data,
        "starts": [*earlier["starts"], start],
    }
    # In this order, a kill between the two leaves nothing that the next start would refuse to write over.
    write_text(path / "run.json", json.dumps(record, indent=2) + "\n")
    write_text(path / "config.yaml", to_yaml(config))


def record_early_end(path: Path, step: int) -> None:
    """So that the run is not taken for one that was interrupted, and trained on."""
    record = json.loads((path / "run.json").read_bytes()) | {"ended_at": step}
    write_text(path / "run.json", json.dumps(record, indent=2) + "\n")

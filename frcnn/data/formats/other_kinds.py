"""Files that users take for a dataset and no reader does, and what to do about each."""

from itertools import islice
from pathlib import Path

from frcnn.data.files import walk
from frcnn.data.images import SUFFIXES
from frcnn.errors import InputError

_ADVICE = {
    (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"): "is an archive: unpack it first",
    (".xlsx", ".xls", ".ods", ".numbers"): "is a spreadsheet: save it as CSV",
    (".tfrecord", ".record", ".parquet", ".mat", ".pkl", ".npy", ".npz", ".h5", ".jsonl", ".ndjson"): (
        "is in a format that is not read: export the annotations as COCO JSON"
    ),
    tuple(SUFFIXES): "is an image: give the folder that holds the images and their annotations",
}
_ARCHIVES = (b"PK\3\4", b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!", b"\xfd7zXZ")
_MOST_SEEN = 200_000


def refuse_other_kinds(path: Path) -> None:
    if advice := _advice(path):
        raise InputError(f"{path} {advice}")


def files_seen(root: Path) -> list[str]:
    """A line on one file of each kind in a folder where no annotations were found."""
    first_of_kind: dict[str, Path] = {}
    for path in islice(walk(root), _MOST_SEEN):
        if path.suffix.lower() not in SUFFIXES:
            first_of_kind.setdefault(path.suffix.lower(), path)
    unknown = "is not in one of those formats, or not in one of those places"
    return [f"{path.relative_to(root)} {_advice(path) or unknown}" for path in first_of_kind.values()]


def _advice(path: Path) -> str | None:
    name = path.name.lower()
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as file:
            start = file.read(64)
        if start.lstrip().startswith((b"{", b"[")) and not name.endswith((".jsonl", ".ndjson")):
            return None
        if start.startswith(_ARCHIVES) and not any(map(name.endswith, _ADVICE)):
            name = ".zip"
    return next((advice for suffixes, advice in _ADVICE.items() if name.endswith(suffixes)), None)

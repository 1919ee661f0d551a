"""The manifest of an older run, which saved none. It is rebuilt from the data and from what the run recorded.

Format 1 has only a fingerprint of each split. Format 2 adds a quick digest of each image that was trained
on. A finished run of either has the list of its scored images, in truth.json.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from frcnn.data.decoding import identified
from frcnn.data.hold_out import divided, held_out_count
from frcnn.data.identity import fingerprint, quick_digest, sample_digest
from frcnn.data.listing import list_dataset
from frcnn.data.manifest import NO_SPLIT, Manifest, load_manifest
from frcnn.data.records import Example, Split, Trained
from frcnn.data.separation import first_by_id, grouped
from frcnn.data.sources import Layout
from frcnn.data.split_names import match_split
from frcnn.data.splits import at_most, digests_of, manifest_of
from frcnn.disk.array_files import read_arrays
from frcnn.errors import InputError
from frcnn.runs.evaluations import EvaluationFolder
from frcnn.runs.folder import MANIFEST, RunFolder
from frcnn.runs.run import Run
from frcnn.runs.upgrade import FORMAT
from frcnn.settings.data import DataSettings

_HASHED_WHOLE = 2000  # In a split with more images, a sample of each file stood for it.


def open_manifest(run: Run, elsewhere: DataSettings) -> Manifest:
    """A run's manifest. An older run's data is looked for `elsewhere`, and then where it was.

    If that is not found, the manifest has no splits, and says only what is known of the trained images.
    """
    if (run.path / MANIFEST).exists() or "upgraded" not in run.record:
        return load_manifest(run.path / MANIFEST)
    own, recorded = run.trained_with.data, _recorded_images(run)
    inherited = _of_earlier_runs(run, elsewhere) if recorded is None else recorded
    if run.inputs.data and not own.generated:
        for settings in dict.fromkeys([own.at(elsewhere), own]):
            with suppress(InputError):
                if not settings.generated and (manifest := _rebuilt(run, settings, inherited)):
                    return manifest
        if recorded is None:
            inherited = inherited.joined(Trained(unknown=[str(run)]))
    return Manifest(NO_SPLIT, NO_SPLIT, "", inherited)


def as_evaluated(split: Split, run: Run, evaluation: EvaluationFolder) -> Split:
    """A split without the near copies that an older run's evaluation left out of it."""
    record = evaluation.record()
    is_older = run.record["began_in"] < FORMAT
    return _as_scored(split, evaluation.path, record["data"]) if record and is_older else split


def _as_scored(split: Split, folder: Path, recorded: str) -> Split:
    """The part of a split that an evaluation in `folder` scored, if it has the `recorded` fingerprint."""
    if fingerprint(split) == recorded:
        return split
    found = _matching([split, _with_ids(split, _scored_ids(folder))], recorded)
    return replace(found, fingerprint=recorded) if found else split


def refuse_unlisted_images(
    trained: Trained, settings: DataSettings, name: str | None, examples: Sequence[Example]
) -> None:
    """Refuse to hold out from the dataset of a run whose training images are not known.

    A folder with an image that the run was scored on is that dataset.
    """
    runs = [folder for folder in map(RunFolder, trained.unknown) if folder.has_begun]
    if not runs or settings.generated or (name and not match_split(name, [settings.val_split])):
        return
    for run in runs if Layout(settings).validation is None else ():
        scored = {
            (image["file_name"], (image["height"], image["width"])) for image in _scored_images(run.path)
        }
        if not scored or any((example.name, example.size) in scored for example in examples):
            raise InputError(
                f"This data may hold images that {run} was trained on. The run has no list of them, and its "
                f"own data is no longer as it was, at {Run(run).settings.data.root}. Put that back, or give "
                "new images as a split of their own, such as a folder val/"
            )


def _rebuilt(run: Run, settings: DataSettings, inherited: Trained) -> Manifest | None:
    """An older run's manifest.

    None unless some choice of the images has the fingerprint of its training split.
    """
    listing, recorded = list_dataset(Layout(settings)), run.inputs.data
    by_id = run.record["upgraded"]["held_out_by_id"]
    whole = listing.train.split if by_id else listing.train.for_training()
    whole = identified(at_most(whole, "train_limit", settings) if listing.val else whole)
    quick = np.array(list(map(quick_digest, whole.examples)), np.uint64)
    is_trained = np.isin(quick, np.array(inherited.quick_digests, np.uint64))
    if listing.val is None:
        hold_outs = _hold_outs(whole, quick, is_trained, settings, by_id)
        trains = [divided(whole, ~held, held, settings)[0] for held in hold_outs]
        vals = [divided(whole, ~held, held, settings)[1] for held in hold_outs]
        vals.append(_with_ids(vals[-1], _scored_ids(run.path)))
    else:
        trains, vals = [whole], [listing.val]
    # Near copies of the scored images were left out of training after any limit was applied.
    limited = [at_most(split, "train_limit", settings) for split in trains]
    trained_ids = {example.id for example in whole.where(is_trained).examples}
    train = _matching([*limited, *(_with_ids(split, trained_ids) for split in limited)], recorded["train"])
    if train is None:
        return None
    vals = [identified(at_most(split, "val_limit", settings)) for split in vals]
    val = _matching(vals, recorded["val"])
    is_as_it_was = val is not None or run.status != "finished"
    val = val or vals[-2 if listing.val is None else 0]
    scored = _as_scored(val, run.path, recorded["scored"])
    is_as_it_was |= fingerprint(scored) == recorded["scored"]
    unused = (
        set() if listing.val else set(digests_of(whole)) - set(digests_of(train)) - set(digests_of(scored))
    )
    manifest = manifest_of(listing, settings, train, grouped(scored, settings), inherited, sorted(unused))
    train = replace(manifest.train, fingerprint=recorded["train"])
    return replace(manifest, train=train, whole_val=recorded["val"] if is_as_it_was else fingerprint(val))


def _hold_outs(
    whole: Split, quick: np.ndarray, is_trained: np.ndarray, settings: DataSettings, by_id: bool
) -> list[np.ndarray]:
    """Masks of the images that may have been held out, the likeliest first.

    The last has all that could have been.
    """
    count = held_out_count(len(quick), settings)
    if by_id:
        return [first_by_id(whole, count, str(settings.holdout_seed))]
    rows = np.flatnonzero(~is_trained).tolist()
    by_hash = sorted(
        rows, key=lambda row: hashlib.sha256(f"{settings.holdout_seed}:{quick[row]}".encode()).digest()
    )
    names = [str(example.source) for example in whole.examples]
    from_the_end = sorted(rows, key=lambda row: (len(names[row]), names[row]), reverse=True)  # of one video
    return [
        np.isin(np.arange(len(quick)), chosen) for chosen in (by_hash[:count], from_the_end[:count], rows)
    ]


def _matching(splits: Iterable[Split], recorded: str) -> Split | None:
    def digests(split: Split) -> Iterator[bytes] | None:
        if len(split.examples) <= _HASHED_WHOLE:
            return None
        return (sample_digest(Path(str(example.source))) for example in split.examples)

    return next((split for split in splits if fingerprint(split, digests(split)) == recorded), None)


def _with_ids(split: Split, ids: set[int | str]) -> Split:
    keep = (example.id in ids for example in split.examples)
    return split.where(keep, "images left out, as they were when the run began")


def _scored_ids(folder: Path) -> set[int | str]:
    return {image["id"] for image in _scored_images(folder)}


def _scored_images(folder: Path) -> list[dict]:
    truth = folder / "truth.json"
    return json.loads(truth.read_bytes())["images"] if truth.exists() else []


def _recorded_images(run: Run) -> Trained | None:
    """Format 2's list, which covers the runs that this one builds on."""
    if not (run.path / "trained_images.npz").exists():
        return None
    (arrays,) = read_arrays(run.path / "trained_images.npz", "trained")
    digests = sorted(set(arrays["pictures"]["content"].tolist()) - {0})
    return Trained(quick_digests=digests, unknown=list(map(str, arrays.get("unknown", ()))))


def _of_earlier_runs(run: Run, elsewhere: DataSettings) -> Trained:
    """The images of the runs that this one builds on.

    Those may have moved together with it, and a later run may have taken a name.
    """
    trained = Trained()
    for path in run.trained_with.builds_on:
        found = (Run(place) for place in (path, run.path.parent / path.name) if RunFolder(place).has_begun)
        earlier = next((each for each in found if each.starts[0]["time"] < run.starts[0]["time"]), None)
        trained = trained.joined(
            open_manifest(earlier, elsewhere).trained if earlier else Trained(unknown=[str(path)])
        )
    return trained

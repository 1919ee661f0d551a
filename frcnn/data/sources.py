"""From the `data` settings to the files that hold a split."""

from pathlib import Path
from typing import NamedTuple

from frcnn.data.files import abridged
from frcnn.data.formats import Source, explicit_source, find_splits
from frcnn.data.split_names import UNSPLIT, is_test_folder, match_split, role
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings


class NamedSource(NamedTuple):
    name: str
    source: Source


def split_source(name: str, settings: DataSettings) -> NamedSource:
    if match_split(name, [settings.val_split]) and (named := validation_source(settings)):
        return named
    if match_split(name, [settings.train_split]):
        return training_source(settings)
    splits = splits_under_root(settings)
    if name == UNSPLIT and settings.train_annotations is not None:
        return training_source(settings)._replace(name=UNSPLIT)
    if name == UNSPLIT and len(splits) == 1:
        return _with_images(NamedSource(*splits.popitem()), settings.train_images)
    return _named(name, splits, settings)


def splits_under_root(settings: DataSettings) -> dict[str, Source]:
    if settings.root is None:
        return {}
    return find_splits(Path(settings.root).expanduser(), required=settings.train_annotations is None)


def _explicit(name: str, annotations: str, images: str | None, settings: DataSettings) -> NamedSource:
    root = None if settings.root is None else Path(settings.root).expanduser()
    return _with_images(
        NamedSource(name, explicit_source(Path(annotations).expanduser(), root, name)), images
    )


def _named(name: str, splits: dict[str, Source], settings: DataSettings) -> NamedSource:
    match = match_split(name, splits)
    if match is not None:
        return NamedSource(match, splits[match])
    if not splits:
        raise InputError(
            f"there is no split '{name}': give --data, or data.train_annotations and data.val_annotations"
        )
    raise InputError(f"{settings.root} has no split '{name}'. It has: {abridged(sorted(splits))}.")


def training_source(settings: DataSettings) -> NamedSource:
    if settings.train_annotations is not None:
        return _explicit(settings.train_split, settings.train_annotations, settings.train_images, settings)
    splits, name = splits_under_root(settings), settings.train_split
    if name == DataSettings.train_split and match_split(name, splits) is None:
        candidates = [
            other for other in splits if not match_split("val", [other]) and not is_test_folder(role(other))
        ]
        if UNSPLIT in splits or len(candidates) == 1:
            name = UNSPLIT if UNSPLIT in splits else candidates[0]
    return _with_images(_named(name, splits, settings), settings.train_images)


def validation_source(settings: DataSettings) -> NamedSource | None:
    """None if the validation images are to be held out."""
    if settings.val_annotations is not None:
        return _explicit(settings.val_split, settings.val_annotations, settings.val_images, settings)
    splits = splits_under_root(settings)
    # Any other name was typed by the user, so its absence is a mistake.
    if settings.val_split == DataSettings.val_split and match_split(settings.val_split, splits) is None:
        if settings.val_images is not None:
            raise InputError(
                "data.val_images is set, but there is no validation split: set data.val_annotations too"
            )
        return None
    return _with_images(_named(settings.val_split, splits, settings), settings.val_images)


def _with_images(named: NamedSource, folder: str | None) -> NamedSource:
    return (
        named
        if folder is None
        else NamedSource(named.name, named.source._replace(images=Path(folder).expanduser()))
    )

"""From the `data` settings to the files that hold each split."""

from functools import cached_property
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


class Layout:
    """The places of a dataset's splits. Its folder is searched once."""

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings
        self.root = None if settings.root is None else Path(settings.root).expanduser()

    @cached_property
    def splits(self) -> dict[str, Source]:
        """The splits under the root, by their names on disk."""
        if self.root is None:
            return {}
        return find_splits(self.root, required=self.settings.train_annotations is None)

    @cached_property
    def training(self) -> NamedSource:
        settings, name = self.settings, self.settings.train_split
        if settings.train_annotations is not None:
            return self._explicit(name, settings.train_annotations, settings.train_images)
        if name == DataSettings.train_split and match_split(name, self.splits) is None:
            candidates = [
                other
                for other in self.splits
                if not match_split("val", [other]) and not is_test_folder(role(other))
            ]
            if UNSPLIT in self.splits or len(candidates) == 1:
                name = UNSPLIT if UNSPLIT in self.splits else candidates[0]
        return _with_images(self._found(name), settings.train_images)

    @cached_property
    def validation(self) -> NamedSource | None:
        """The validation split. None if its images are to be held out."""
        settings, name = self.settings, self.settings.val_split
        if settings.val_annotations is not None:
            return self._explicit(name, settings.val_annotations, settings.val_images)
        # Any other name was typed by the user, so its absence is a mistake.
        if name == DataSettings.val_split and match_split(name, self.splits) is None:
            if settings.val_images is not None:
                raise InputError(
                    "data.val_images is set, but there is no validation split: set data.val_annotations too"
                )
            return None
        return _with_images(self._found(name), settings.val_images)

    def named(self, name: str) -> NamedSource:
        """The split that a user means by this name."""
        if match_split(name, [self.settings.val_split]) and self.validation:
            return self.validation
        if match_split(name, [self.settings.train_split]):
            return self.training
        if name == UNSPLIT and self.settings.train_annotations is not None:
            return self.training._replace(name=UNSPLIT)
        if name == UNSPLIT and len(self.splits) == 1:
            return _with_images(NamedSource(*next(iter(self.splits.items()))), self.settings.train_images)
        return self._found(name)

    def others(self, source: Source) -> list[Source]:
        """The sources of the dataset's other splits."""
        sources = set(self.splits.values())
        if self.settings.train_annotations and self.validation:
            sources |= {self.training.source, self.validation.source}
        return sorted(sources - {source}, key=str)

    def _explicit(self, name: str, annotations: str, images: str | None) -> NamedSource:
        source = explicit_source(Path(annotations).expanduser(), self.root, name)
        return _with_images(NamedSource(name, source), images)

    def _found(self, name: str) -> NamedSource:
        match = match_split(name, self.splits)
        if match is not None:
            return NamedSource(match, self.splits[match])
        if not self.splits:
            raise InputError(
                f"there is no split '{name}': give --data, or data.train_annotations and data.val_annotations"
            )
        raise InputError(f"{self.root} has no split '{name}'. It has: {abridged(sorted(self.splits))}.")


def _with_images(named: NamedSource, folder: str | None) -> NamedSource:
    if folder is None:
        return named
    return NamedSource(named.name, named.source._replace(images=Path(folder).expanduser()))

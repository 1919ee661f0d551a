"""From the `data` settings to a manifest, or to one more split to score."""

from collections.abc import Sequence
from dataclasses import replace

from frcnn.data.decoding import identified, scaled, with_pixel_range
from frcnn.data.file_names import stated_group
from frcnn.data.hold_out import hold_out
from frcnn.data.identity import fingerprint, is_trained_on
from frcnn.data.listing import Listing, list_dataset, list_split
from frcnn.data.manifest import Manifest
from frcnn.data.records import Category, Split, Trained
from frcnn.data.scenes import scenes_of
from frcnn.data.separation import first_by_id, grouped, scorable, without_copies_of
from frcnn.data.sources import Layout
from frcnn.data.split_names import UNSPLIT, match_split
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings


def read_manifest(settings: DataSettings, inherited: Trained | None = None) -> Manifest:
    """Read a dataset, and give each image its role. `inherited` is what the initial weights have seen."""
    inherited = inherited or Trained()
    if settings.generated:
        train = at_most(scenes_of("train", None, settings.classes), "train_limit", settings)
        val = at_most(scenes_of("val", train.classes, settings.classes), "val_limit", settings)
        return Manifest(train, val, fingerprint(val), inherited)
    layout = Layout(settings)
    listing = list_dataset(layout)
    train, unused = listing.train.for_training(), []
    if settings.group_by and not any(stated_group(each.name, settings.group_by) for each in train.examples):
        raise InputError(f"data.group_by finds no group in any file's name, such as {train.examples[0].name}")
    if listing.val is None:
        not_held, val = hold_out(identified(train), settings, inherited)
        train, val = at_most(not_held, "train_limit", settings), at_most(val, "val_limit", settings)
        unused = sorted(set(digests_of(not_held)) - set(digests_of(train)))
    else:
        val = grouped(identified(at_most(listing.val, "val_limit", settings)), settings)
        train = without_copies_of(val, identified(at_most(train, "train_limit", settings)))
    if all(example.crowd.all() for example in train.examples):
        raise InputError(f"{layout.training.source.annotations}: '{train.name}' has no boxes to train on")
    return manifest_of(listing, with_pixel_range(settings, train), train, val, inherited, unused)


def manifest_of(
    listing: Listing,
    settings: DataSettings,
    train: Split,
    val: Split,
    inherited: Trained,
    unused: Sequence[bytes],
) -> Manifest:
    """The manifest of a listing whose images have been decoded, and given their roles."""
    train, val = scaled(train, settings), scaled(val, settings).noting(*listing.notes)
    scored = scorable(val, Trained(train.examples).joined(inherited), settings)
    return Manifest(
        replace(train, fingerprint=fingerprint(train)),
        replace(scored, fingerprint=fingerprint(scored)),
        fingerprint(val),
        inherited,
        unused,
        listing.origin._replace(settings=settings),
    )


def found_again(manifest: Manifest, settings: DataSettings) -> Manifest | None:
    """The manifest with its images where they now lie, or None unless they are the same data.

    The annotations are parsed only if a file has been touched or moved. The roles are never chosen again.
    """
    if manifest.is_current(settings):
        return manifest
    if manifest.origin is None or not manifest.origin.settings.chooses_as(settings):
        return None
    listing = list_dataset(Layout(settings))
    if listing.origin.annotations != manifest.origin.annotations:
        return None
    splits = []
    for split, listed in ((manifest.train, listing.train.split), (manifest.val, listing.val)):
        paths = {example.id: example.source for example in (listed or listing.train.split).examples}
        moved = [replace(example, source=paths[example.id], identity=None) for example in split.examples]
        splits.append(identified(replace(split, examples=moved), known=split.examples))
        if digests_of(splits[-1]) != digests_of(split):
            return None
    origin = listing.origin._replace(
        settings=replace(settings, pixel_range=manifest.origin.settings.pixel_range)
    )
    return replace(manifest, train=splits[0], val=splits[1], origin=origin, file=None)


def load_split(
    settings: DataSettings, name: str | None, classes: Sequence[Category], manifest: Manifest
) -> Split:
    """The part of a split on which the run of this `manifest` is scored. None names the validation split.

    Its labels are positions in the run's `classes`, and classes that only this split has follow those.
    """
    name = settings.val_split if name is None else name
    is_train, is_val = (match_split(name, [own]) for own in (settings.train_split, settings.val_split))
    limit = "val_limit" if is_val else "train_limit" if is_train else None
    if settings.generated:
        return at_most(scenes_of(name, classes, settings.classes), limit, settings)
    layout, known = Layout(settings), [*manifest.train.examples, *manifest.val.examples]
    if is_val and name != UNSPLIT and layout.validation is None:
        whole = identified(list_split(layout, layout.training, classes).for_training(), known)
        split = at_most(replace(_not_trained_on(whole, manifest), name=name), limit, settings)
    elif is_train:
        whole = identified(list_split(layout, layout.training, classes).for_training(), known)
        if own := _training_images(whole, manifest):
            return scaled(at_most(own, limit, settings), settings)
        split = at_most(whole, limit, settings)
    else:
        split = identified(at_most(_listed(layout, name, classes), limit, settings), known)
    if split.annotated:
        same_classes = manifest.origin is None or manifest.origin.settings.classes == settings.classes
        split = grouped(scorable(split, manifest.trained, settings, same_classes), settings)
    return scaled(split, settings)


def load_stored(settings: DataSettings, name: str) -> Split:
    """One split as it lies on disk, with its own classes and nothing held out."""
    layout = Layout(settings)
    if name == UNSPLIT:
        split = identified(list_split(layout, layout.named(name), None).for_training())
    else:
        split = identified(_listed(layout, name, None))
    return scaled(split, with_pixel_range(settings, split))


def at_most(split: Split, setting: str | None, settings: DataSettings) -> Split:
    """The part of a split that `train_limit` or `val_limit` allows."""
    limit, total = getattr(settings, setting) if setting else None, len(split.examples)
    if limit is None or total <= limit:
        return split
    note = f"Only {limit:,} of the {total:,} images in '{split.name}' are used (data.{setting})"
    return split.where(first_by_id(split, limit, f"part {settings.holdout_seed}")).noting(note)


def digests_of(split: Split) -> list[bytes]:
    return [example.identity.digest for example in split.examples if example.identity]


def _listed(layout: Layout, name: str, classes: Sequence[Category] | None) -> Split:
    """A named split. Where a dataset has no `test`, that is any test folders among its training images."""
    if match_split("test", [name]) and not match_split(name, layout.splits):
        listed = list_split(layout, layout.training, classes)
        if listed.in_test_folder.any():
            return replace(listed.split.where(listed.in_test_folder), name=name)
    return list_split(layout, layout.named(name), classes).split


def _not_trained_on(whole: Split, manifest: Manifest) -> Split:
    """The images to score in a folder without splits.

    If it has all of the run's hold-out, what a limit left unused goes too.
    """
    is_new = ~is_trained_on(whole.examples, manifest.trained)
    if not is_new.any():
        return whole  # which `scorable` refuses
    split = whole.where(is_new, "images left out of the score, because the same file is trained on")
    if set(digests_of(manifest.val)) <= set(digests_of(split)):
        unused = set(manifest.unused)
        return split.where(example.digest not in unused for example in split.examples)
    return split


def _training_images(whole: Split, manifest: Manifest) -> Split | None:
    """The run's own, which can be asked for by name. None if this is another dataset's training split."""
    is_trained = is_trained_on(whole.examples, manifest.trained)
    own = set(digests_of(manifest.train))
    if not (is_trained.all() or (own and own <= set(digests_of(whole)))):
        return None
    split = whole.where(is_trained, "images left out, because they were not trained on")
    return split.noting(f"The run was trained on '{split.name}', so this score says nothing about new images")

"""`frcnn check-data`: the checks that training runs first, and a survey of the dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from frcnn.batches.augment import Augmentation
from frcnn.custom_code.errors import custom_code_errors
from frcnn.data import survey
from frcnn.data.formats import stands_for_dataset
from frcnn.data.images import pixels
from frcnn.data.listing import read_annotations
from frcnn.data.records import Split
from frcnn.data.sources import Layout
from frcnn.data.split_names import UNSPLIT
from frcnn.data.splits import load_stored
from frcnn.data.unused import unused_parts
from frcnn.disk.outputs import check_writable, claim_file
from frcnn.display.drawing import draw_boxes, is_sheet, save_sheet
from frcnn.errors import InputError
from frcnn.evaluation.sheets import SHEET_IMAGES, spread
from frcnn.prepare.fit import describe, with_steps
from frcnn.prepare.prepare import Request, code_for, fitted, prepare
from frcnn.settings.config import Config, Flat, validate
from frcnn.settings.fit import Decision

_POOR_COVERAGE = 0.8  # of boxes at IoU 0.5


class _Checked(NamedTuple):
    splits: list[Split]  # none for an annotation file alone
    inventories: list[survey.Inventory]
    notes: list[str]
    config: Config
    decisions: Sequence[Decision]


def check_data(
    path: Path,
    split: str | None,
    recipe: str | None,
    changes: Flat,
    sheet: Path | None,
    trust_code: bool = False,
) -> tuple[dict[str, Any], str]:
    """The report, and the same for the screen."""
    request = Request(recipe, path, changes, trust_code=True)  # only the sheet runs any code
    is_dataset = stands_for_dataset(path)
    if not is_dataset and (sheet or split):
        raise InputError(f"{path} is one annotation file; --split and --sheet need the dataset's folder")
    if sheet:
        check_writable(sheet.parent)
    checked = _as_trained(request) if is_dataset and split is None else _as_stored(request, split)
    splits, inventories, notes, config, decisions = checked
    if sheet:
        with custom_code_errors(config.custom_code):
            augmentation = _augmentation(request, config, splits[0], trust_code)
            _draw_sheet(splits, augmentation, sheet, path if path.is_dir() else path.parent)
        after = ", after train.augment," if augmentation else ""
        notes.append(f"Samples of {splits[0].name}{after} are drawn in {sheet}")
    recipe = str(request.named_recipe() or decisions[0].values["recipe"])
    model, train = config.model, config.train
    anchors = survey.AnchorPlan(
        model.strides, model.anchor_sizes, model.anchor_ratios, sum(train.short_side) / 2, train.max_side
    )
    surveys = {inventory.name: survey.survey(inventory, anchors) for inventory in inventories}
    for one in splits:
        surveys[one.name]["near_copies"] = [example.name for example in one.examples if example.is_near_copy]
    classes: Counter[str] = Counter()
    for figures in surveys.values():
        classes.update(figures["classes"])
    report = {
        "images": sum(figures["images"] for figures in surveys.values()),
        "boxes": classes.total(),
        "classes": dict(classes),
        "splits": surveys,
        "recipe": recipe,
        "chosen": [each._asdict() for each in decisions if "recipe" not in each.values],
        "notes": notes,
    }
    lines = []
    for inventory in inventories:
        lines += _describe(inventory.name, surveys[inventory.name], recipe)
        lines += [f"  ! {repair}" for repair in inventory.repairs] or ["  nothing needed repair"]
        lines.append("")
    lines += [*_class_table(list(classes), surveys), ""]
    if decisions:
        lines += [describe(decisions), ""]
    return report, "\n".join([*lines, *notes]).rstrip()


def _as_trained(request: Request) -> _Checked:
    """The splits that training would use. A dataset's only split is shown whole."""
    try:
        job = prepare(request)
    except InputError as error:
        layout = Layout(validate(request.stated().values).data)
        if len(layout.splits) != 1 or layout.settings.train_annotations or layout.settings.val_annotations:
            raise
        checked = _as_stored(request, UNSPLIT)  # which raises it again if the data itself is at fault
        notes = unused_parts(Path(str(request.data)), layout.splits, layout.splits.values())
        return checked._replace(notes=[*checked.notes, *notes, f"Training would be refused: {error}"])
    train, val, origin = job.manifest.train, job.manifest.val, job.manifest.origin
    splits, notes = [train, val], [*_remarks(train), *_remarks(val)]
    if origin and origin.only_split:
        splits = [replace(train, name=origin.only_split, examples=[*train.examples, *val.examples])]
    return _Checked(splits, list(map(survey.inventory_of_split, splits)), notes, job.settings, job.decisions)


def _as_stored(request: Request, name: str | None) -> _Checked:
    """One split as it lies on disk, or without a name one annotation file. The recipe is fitted to that."""
    stated = request.stated()
    settings = validate(stated.values).data
    if name is None:
        splits, inventory = [], survey.inventory_of_file(read_annotations(Path(str(request.data)), settings))
        notes = ["No image was opened. Give the dataset's folder to check the images too."]
    else:
        splits = [load_stored(settings, name)]
        inventory, notes = survey.inventory_of_split(splits[0]), _remarks(splits[0])
    config, decisions = fitted(request, stated, inventory)
    config, length = with_steps(config, len(inventory.sizes))
    return _Checked(splits, [inventory], notes, config, decisions + length)


def _remarks(split: Split) -> list[str]:
    """The notes that are not about repairs, which are shown with the split's figures."""
    return [note for note in split.notes if not note.endswith(tuple(map(str, split.repairs)))]


def _augmentation(request: Request, config: Config, split: Split, trust_code: bool) -> Augmentation | None:
    paths, recipes = config.code_paths(["train.augment"]), request.stated().runs
    if not paths:
        return None
    for run in recipes if "train.augment" not in request.changes else ():
        run.require_consent(paths, trust_code)
    augmentation = Augmentation(split, config, code_for(paths, None, recipes, trust_code).import_callable)
    augmentation.check()
    return augmentation


def _draw_sheet(splits: list[Split], augmentation: Augmentation | None, path: Path, dataset: Path) -> None:
    """Samples of the first split. Of the dataset's files, only an earlier sheet is replaced."""
    images = [Path(str(example.source)) for split in splits for example in split.examples]
    claim_file(path, inputs=images, inside=None if is_sheet(path) else dataset)
    split = splits[0]
    examples = [example for example in split.examples if len(example.boxes)] or split.examples
    shown, drawn = spread(examples, SHEET_IMAGES), []
    for slot, stored in enumerate(shown):
        example = augmentation(stored, 0, slot) if augmentation else stored
        captions = [
            split.classes[label].name + (" (crowd)" if crowd else "")
            for label, crowd in zip(example.labels, example.crowd, strict=True)
        ]
        drawn.append(draw_boxes(pixels(example), example.boxes, captions, example.labels))
    save_sheet(drawn, [example.name for example in shown], path)


def _describe(name: str, figures: dict[str, Any], recipe: str) -> list[str]:
    lines = [
        f"{name}: {figures['images']:,} images, {figures['boxes']:,} boxes",
        f"  images without objects: {figures['empty_images']:,}; most objects in one image: "
        f"{figures['most_in_one_image']:,}; crowd regions: {figures['crowd_boxes']:,}",
    ]
    if figures["box_side"] is None:
        return lines
    lines.append(
        "  box sizes: " + ", ".join(f"{count:,} {size}" for size, count in figures["box_sizes"].items())
    )
    lines.append(" " * 28 + "".join(f"{title:>9}" for title in ("least", "5%", "median", "95%", "most")))
    for title, key, digits in (
        ("side in pixels", "box_side", 0),
        ("side as the recipe scales", "box_side_in_training", 0),
        ("height / width", "box_ratio", 2),
    ):
        if figures[key]:
            lines.append(
                f"  {title:<26}" + "".join(f"{value:>9.{digits}f}" for value in figures[key].values())
            )
    coverage = figures["anchor_coverage"]
    if coverage is None:
        return [*lines, "  anchors: not compared, since the images' sizes are unknown"]
    shares = ", ".join(f"{share:.0%} at IoU {least}" for least, share in coverage.items())
    lines.append(f"  boxes that an anchor of {recipe} covers: {shares}")
    if coverage["0.5"] < _POOR_COVERAGE:
        lines.append(
            "  many are covered poorly: see model.anchor_sizes, model.anchor_ratios and train.short_side"
        )
    return lines


def _class_table(names: list[str], surveys: dict[str, dict[str, Any]]) -> list[str]:
    width = max(map(len, ["class", *names]))
    widths = {split: max(len(split), 7) + 2 for split in surveys}
    lines = [f"{'class':<{width}}" + "".join(f"{split:>{widths[split]}}" for split in surveys)]
    for name in names:
        cells = (f"{figures['classes'].get(name, 0):>{widths[split]},}" for split, figures in surveys.items())
        lines.append(f"{name:<{width}}" + "".join(cells))
    return lines

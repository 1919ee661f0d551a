"""`frcnn check-data`: the checks that training runs first, and a survey of the dataset."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.data import survey
from frcnn.data.formats import find_splits, stands_for_dataset
from frcnn.data.images import pixels, read_image
from frcnn.data.records import Split
from frcnn.data.split_names import UNSPLIT
from frcnn.data.splits import load_stored, load_training, read_annotations
from frcnn.data.unused import unused_parts
from frcnn.disk.outputs import claim_file
from frcnn.display.drawing import draw_boxes, save_sheet
from frcnn.errors import InputError
from frcnn.fitting.fit import EVERYDAY, describe, fit, for_any_recipe, implied_recipe, recipe_for, with_steps
from frcnn.runs.recipes import stated_settings
from frcnn.settings.config import Flat, validate
from frcnn.settings.data import DataSettings
from frcnn.settings.fit import left_open

_SHEET_IMAGES = 12
_SHEET_GREY = 32
_POOR_COVERAGE = 0.8  # of boxes at IoU 0.5


def check_data(
    path: Path, split: str | None, recipe: str | None, changes: Flat, sheet: Path | None
) -> tuple[dict[str, Any], str]:
    """The report, and the same for the screen."""
    recipe = recipe or implied_recipe(changes, path, None)
    known = changes if recipe else for_any_recipe(changes)
    stated = stated_settings(recipe or EVERYDAY, known, path, trust_code=True)  # none of it is imported
    config = validate(stated)
    if not stands_for_dataset(path):
        if sheet or split:
            raise InputError(f"{path} is one annotation file; --split and --sheet need the dataset's folder")
        inventories = [survey.inventory_of_file(read_annotations(path, config.data))]
        notes = ["No image was opened. Give the dataset's folder to check the images too."]
        training = inventories[0]
    else:
        splits, notes = _load(config.data, split)
        inventories = [survey.inventory_of_split(one) for one in splits]
        training = inventories[0]
        if split is None and len(splits) == 1:
            with suppress(InputError):  # nothing can be held out, which training will say
                training = survey.inventory_of_split(load_training(config.data)[0])
        if sheet:
            images = [e.source for one in splits for e in one.examples if isinstance(e.source, Path)]
            claim_file(sheet, inputs=[path if path.is_dir() else path.parent, *images], is_ours=_is_sheet)
            _draw_sheet(splits[0], sheet)
            notes.append(f"Samples of {splits[0].name} are drawn in {sheet}")

    backbone = []
    if recipe is None:
        backbone = [recipe_for(training)]
        recipe = str(backbone[0].values["recipe"])
        stated = stated_settings(recipe, changes, path)
    config, decisions = fit(validate(stated), left_open(stated), training)
    config, length = with_steps(config, len(training.sizes))
    model, train = config.model, config.train
    anchors = survey.AnchorPlan(
        model.strides, model.anchor_sizes, model.anchor_ratios, sum(train.short_side) / 2, train.max_side
    )
    surveys = {inventory.name: survey.survey(inventory, anchors) for inventory in inventories}
    classes: Counter[str] = Counter()
    for figures in surveys.values():
        classes.update(figures["classes"])
    report = {
        "images": sum(figures["images"] for figures in surveys.values()),
        "boxes": classes.total(),
        "classes": dict(classes),
        "splits": surveys,
        "recipe": recipe,
        "chosen": [each._asdict() for each in decisions + length],
        "notes": notes,
    }
    lines = []
    for inventory in inventories:
        lines += _describe(inventory.name, surveys[inventory.name], recipe)
        lines += [f"  ! {repair}" for repair in inventory.repairs] or ["  nothing needed repair"]
        lines.append("")
    lines += [*_class_table(list(classes), surveys), ""]
    if chosen := backbone + decisions + length:
        lines += [describe(chosen), ""]
    return report, "\n".join([*lines, *notes]).rstrip()


def _load(settings: DataSettings, name: str | None) -> tuple[list[Split], list[str]]:
    if name is not None:
        split = load_stored(settings, name)
        return [split], _remarks(split)
    root = Path(str(settings.root)).expanduser()
    stored = find_splits(root, required=settings.train_annotations is None)
    if len(stored) == 1 and settings.train_annotations is None and settings.val_annotations is None:
        note = f"This is the only split. Training on it holds out {settings.holdout:.0%} for validation."
        split = load_stored(settings, UNSPLIT)
        return [split], [note, *_remarks(split), *unused_parts(root, stored, stored.values())]
    train, val = load_training(settings, decode_all=True)
    return [train, val], [*_remarks(train), *_remarks(val)]


def _remarks(split: Split) -> list[str]:
    """The notes that are not about repairs, which are shown with the split's figures."""
    return [note for note in split.notes if not note.endswith(tuple(map(str, split.repairs)))]


def _draw_sheet(split: Split, path: Path) -> None:
    examples = [example for example in split.examples if len(example.boxes)] or split.examples
    drawn = []
    for example in examples[:: max(len(examples) // _SHEET_IMAGES, 1)][:_SHEET_IMAGES]:
        captions = [
            split.classes[label].name + " (crowd)" * bool(crowd)
            for label, crowd in zip(example.labels, example.crowd, strict=True)
        ]
        drawn.append(draw_boxes(pixels(example), example.boxes, captions, example.labels))
    save_sheet(drawn, path)


def _is_sheet(path: Path) -> bool:
    """Whether a picture has a sheet's even, dark frame, to within what JPEG changes."""
    try:
        picture = read_image(path).mean(axis=2)
    except InputError:
        return False
    frame = np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])
    return bool(np.abs(frame - _SHEET_GREY).mean() < 3)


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

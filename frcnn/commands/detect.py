"""frcnn detect"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from frcnn.commands import options
from frcnn.data.images import find_images, read_image
from frcnn.data.records import Category
from frcnn.detections import Detections
from frcnn.drawing import save_image
from frcnn.errors import InputError
from frcnn.evaluation.report import write_json
from frcnn.outputs import claim
from frcnn.runs.folder import open_run
from frcnn.runtime import start_tensorflow


@click.command("detect")
@click.argument("run", type=options.PATH)
@click.argument("images", type=options.PATH, nargs=-1, required=True)
@click.option(
    "--out", type=options.PATH, metavar="DIR", required=True, help="For drawn images and detections.json."
)
@click.option(
    "--draw-from", type=click.FloatRange(0, 1), default=0.5, show_default=True, help="Lowest score drawn."
)
@options.checkpoint
@options.overrides
def command(
    run: Path,
    images: tuple[Path, ...],
    out: Path,
    draw_from: float,
    checkpoint: str,
    overrides: tuple[str, ...],
) -> None:
    """Find objects in IMAGES, which are files or folders."""
    opened = open_run(run, overrides)
    if any((path if path.is_dir() else path.parent).resolve() == out.resolve() for path in images):
        raise InputError(
            f"--out {out} holds the input images, which the drawn ones could replace. Choose another"
        )
    paths = [path for path in find_images(images) if path.parent.resolve() != out.resolve()]
    drawings = _drawing_paths(paths, out)
    writing = claim(out, ["detections.json", *(path.name for path in drawings)], by="detect", inputs=paths)
    start_tensorflow()
    from frcnn.inference.predictor import load_predictor
    from frcnn.inference.split import draw_detections

    predictor = load_predictor(opened, checkpoint)
    results: list[dict[str, Any]] = []
    unreadable = []
    with writing:
        for number, path in enumerate(tqdm(paths, "Detecting", unit="image", leave=False, disable=None), 1):
            try:
                image = read_image(path)
            except InputError as error:  # one bad file must not cost the results of the rest
                unreadable.append(str(error))
                continue
            found = predictor.detect(image)
            results += _records(number, path, found, opened.classes)
            save_image(draw_detections(image, found, draw_from), drawings[number - 1])
        write_json(out / "detections.json", results)
    drawn = sum(record["score"] >= draw_from for record in results)
    click.echo(
        f"{len(results)} detections in {len(paths) - len(unreadable)} image(s), {drawn} drawn. Saved in {out}"
    )
    if unreadable:
        raise InputError("\n".join(unreadable))


def _drawing_paths(paths: Sequence[Path], out: Path) -> list[Path]:
    """Each image's name as a JPEG; with its number in front, if any two would be the same."""
    distinct = len({path.stem.casefold() for path in paths}) == len(paths)
    return [
        out / f"{'' if distinct else f'{number}_'}{path.stem}.jpg" for number, path in enumerate(paths, 1)
    ]


def _records(number: int, path: Path, found: Detections, classes: Sequence[Category]) -> list[dict[str, Any]]:
    return [
        {
            "image_id": number,
            "file_name": str(path),
            "category_id": classes[label].id,
            "category_name": classes[label].name,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": score,
        }
        for (x1, y1, x2, y2), score, label in zip(
            found.boxes.tolist(), found.scores.tolist(), found.labels, strict=True
        )
    ]

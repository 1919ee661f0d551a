"""`frcnn detect`: detecting in images and videos, and saving the results as they come."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from frcnn.data import video
from frcnn.data.images import find_images, read_image
from frcnn.data.records import Image
from frcnn.disk.files import replacing
from frcnn.disk.outputs import claim
from frcnn.display.drawing import save_image
from frcnn.errors import InputError
from frcnn.inference.load import load
from frcnn.machine.signals import deferred_signals
from frcnn.runs.run import Run

RESULTS = "detections.json"

Record = dict[str, Any]
Handler = Callable[[Image, Record], Callable[[], Image]]


@dataclass
class Tally:
    """What was done."""

    images: int = 0
    frames: int = 0
    detections: int = 0
    drawn: int = 0
    problems: list[str] = field(default_factory=list)  # files that could not be read or drawn
    signal: int | None = None  # the one that ended the work early


def detect_files(
    run: Run, checkpoint: str, inputs: Sequence[Path], out: Path, draw_from: float, trust_code: bool
) -> Tally:
    """Write a drawn copy of each image and video in `out`, and all the detections in one file."""
    if any((path if path.is_dir() else path.parent).resolve() == out.resolve() for path in inputs):
        raise InputError(
            f"--out {out} holds the input images, which the drawn ones could replace. Choose another"
        )
    paths = [path for path in find_images(inputs) if path.parent.resolve() != out.resolve()]
    names = _drawing_names(paths)
    writing = claim(out, [RESULTS, *names], by="detect", inputs=paths)
    predictor = load(run, checkpoint, trust_code=trust_code)
    from frcnn.inference.split import draw_detections

    tally = Tally()

    def handle(image: Image, origin: Record) -> Callable[[], Image]:
        """Save an image's detections. Drawing, which can fail, is left to a call of the result."""
        found = predictor._detect_in(image, None if "frame" in origin else origin["file_name"])
        for (x1, y1, x2, y2), score, label in zip(
            found.boxes.tolist(), found.scores.tolist(), found.labels, strict=True
        ):
            category = {"category_id": run.classes[label].id, "category_name": run.classes[label].name}
            save(origin | category | {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
        tally.detections += len(found.scores)
        tally.drawn += int((found.scores >= draw_from).sum())
        return lambda: draw_detections(image, found, draw_from)

    with deferred_signals() as signals, writing, _json_list(out / RESULTS) as save:
        for number, path in enumerate(tqdm(paths, "Detecting", unit="file", leave=False, disable=None), 1):
            origin, drawing = {"image_id": number, "file_name": str(path)}, out / names[number - 1]
            try:
                if _is_video(path):
                    _detect_in_video(path, origin, drawing, handle, tally, signals)
                else:
                    draw = handle(read_image(path, bit_depth=run.settings.data.bit_depth), origin)
                    tally.images += 1
                    _save_drawing(draw, drawing)
            except InputError as error:  # one bad file must not cost the results of the rest
                tally.problems.append(str(error))
            if signals:
                tally.signal = signals[0]
                break
    return tally


def best_threshold(run: Run) -> float | None:
    """The score from which the run's validation had its best F1. An unfinished or imported run has none."""
    try:
        return float(run.metrics()["best_f1"]["threshold"])
    except (InputError, LookupError, TypeError):
        return None


def _detect_in_video(
    path: Path, origin: Record, drawing: Path, handle: Handler, tally: Tally, signals: Sequence[int]
) -> None:
    source = video.Video(path)
    shown = tqdm(source.frames(), path.name, source.length or None, unit="frame", leave=False, disable=None)
    with closing(shown), video.video_writer(drawing, source.rate) as append:
        for number, frame in enumerate(shown):
            append(handle(frame, origin | {"frame": number})())
            tally.frames += 1
            if signals:
                break


def _save_drawing(draw: Callable[[], Image], path: Path) -> None:
    try:
        image = draw()
    except (MemoryError, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be drawn: {error!r}") from None
    save_image(image, path)


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def _drawing_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name as a JPEG or an MP4; with its number in front, if any two would be the same."""
    names = [path.stem + (".mp4" if _is_video(path) else ".jpg") for path in paths]
    distinct = len({name.casefold() for name in names}) == len(names)
    return names if distinct else [f"{number}_{name}" for number, name in enumerate(names, 1)]


@contextmanager
def _json_list(path: Path) -> Iterator[Callable[[Record], None]]:
    """A function that appends to a list on the disk. The records so far are kept however the block ends."""
    failure, count = None, 0

    def append(record: Record) -> None:
        nonlocal count
        file.write(b",\n" * bool(count) + json.dumps(record, allow_nan=False).encode())
        count += 1

    with replacing(path) as file:
        file.write(b"[")
        try:
            yield append
        except BaseException as error:
            if not count:  # nothing is gained, so an earlier list stays
                raise
            failure = error
        file.write(b"]\n")
    if failure:
        raise failure

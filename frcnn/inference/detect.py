"""`frcnn detect`: detecting in images and videos, and saving the results as they come."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from frcnn.data.bit_depth import scale_of
from frcnn.data.images import read_frames, read_image
from frcnn.data.media import ANIMATION_PERIOD, Medium, animation_frames, describe_others, find_media
from frcnn.data.records import Image
from frcnn.data.video import Frame, open_video
from frcnn.disk.files import replacing
from frcnn.disk.outputs import claim_folder, read_mark
from frcnn.display.drawing import save_image
from frcnn.errors import InputError
from frcnn.inference.load import load
from frcnn.inference.video_writer import video_writer
from frcnn.machine.signals import deferred_signals
from frcnn.runs.run import Run

if TYPE_CHECKING:
    from frcnn.inference.predictor import Predictor

RESULTS, NOT_READ = "detections.json", "not_read.txt"

Record = dict[str, Any]


@dataclass
class Tally:
    """What was done."""

    images: int = 0  # pages too
    frames: int = 0
    detections: int = 0
    drawn: int = 0
    notes: list[str] = field(default_factory=list)  # on files that are neither images nor videos
    problems: list[str] = field(default_factory=list)  # what could not be read or drawn
    signal: int | None = None  # the one that ended the work early


def detect_files(
    run: Run, checkpoint: str, inputs: Sequence[Path], out: Path, draw_from: float, trust_code: bool
) -> Tally:
    """Write a drawn copy of each image and video in `out`, and all the detections in one file."""
    if any((path if path.is_dir() else path.parent).resolve() == out.resolve() for path in inputs):
        raise InputError(
            f"--out {out} holds the input images, which the drawn ones could replace. Choose another"
        )
    is_ours = read_mark(out).get("command") == "detect"
    media, others = find_media(inputs, lambda file: is_ours and file.resolve().is_relative_to(out.resolve()))
    if inside := [each.path for each in media if each.path.parent.resolve() == out.resolve()]:
        raise InputError(f"{inside[0]} is an input in --out, and would be lost. Choose another --out")
    drawings = _drawing_names(media)
    names = [RESULTS, NOT_READ, *(name for of_one in drawings for name in of_one)]
    paths = [each.path for each in media]
    subject = hashlib.sha256(b"\0".join(bytes(path.resolve()) for path in paths)).hexdigest()[:16]
    writing = claim_folder(out, names, by="detect", subject=subject, inputs=[*paths, *others])
    predictor = load(run, checkpoint, trust_code=trust_code)

    with deferred_signals() as signals, writing, _json_list(out / RESULTS) as save:
        job = _Job(run, predictor, draw_from, save, signals)
        job.tally.notes = _list_others(others, out / NOT_READ)
        for number, medium in enumerate(tqdm(media, "Detecting", unit="file", leave=False, disable=None)):
            origin = {"image_id": number + 1, "file_name": str(medium.path)}
            try:
                job.process(medium, origin, [out / name for name in drawings[number]])
            except InputError as error:  # one bad file must not cost the results of the rest
                job.tally.problems.append(str(error))
            if signals:
                job.tally.signal = signals[0]
                break
    return job.tally


class _Job:
    def __init__(
        self,
        run: Run,
        predictor: "Predictor",
        draw_from: float,
        save: Callable[[Record], None],
        signals: Sequence[int],
    ) -> None:
        self._classes, self._predictor, self._draw_from = run.classes, predictor, draw_from
        self._scale = scale_of(run.settings.data.bit_depth, run.settings.data.pixel_range)
        self._save, self._signals = save, signals
        self.tally = Tally()

    def process(self, medium: Medium, origin: Record, drawings: Sequence[Path]) -> None:
        path = medium.path
        if medium.kind == "image":
            self._still(read_image(path, scale=self._scale), origin, drawings[0])
        elif medium.kind == "pages":
            for number, page in enumerate(read_frames(path, self._scale)):
                try:
                    self._still(page.decode(), origin | {"page": number}, drawings[number])
                except InputError as error:
                    self.tally.problems.append(f"{error} (page {number})")
                if self._signals:
                    break
        elif medium.kind == "animation":
            self._film(animation_frames(path, self._scale), 0, ANIMATION_PERIOD, origin, drawings[0])
        else:
            with open_video(path) as video:
                self._film(video.frames(self._scale), video.length, video.period, origin, drawings[0])
                self.tally.problems += video.faults

    def _still(self, image: Image, origin: Record, drawing: Path) -> None:
        draw = self._detect(image, origin)
        self.tally.images += 1
        try:
            drawn = draw()
        except (MemoryError, OSError, ValueError) as error:
            raise InputError(f"{drawing} cannot be drawn: {error!r}") from None
        save_image(drawn, drawing)

    def _film(
        self, frames: Iterator[Frame], length: int, period: float, origin: Record, drawing: Path
    ) -> None:
        shown = tqdm(frames, drawing.stem, length or None, unit="frame", leave=False, disable=None)
        with closing(shown), video_writer(drawing, period) as append:
            for image, number, time in shown:
                append(self._detect(image, origin | {"frame": number, "time": time})(), time)
                self.tally.frames += 1
                if self._signals:
                    break

    def _detect(self, image: Image, origin: Record) -> Callable[[], Image]:
        """Save an image's detections. Drawing, which can fail, is left to a call of the result."""
        from frcnn.inference.split import draw_detections

        is_whole_file = "frame" not in origin and "page" not in origin
        found = self._predictor._detect_in(image, origin["file_name"] if is_whole_file else None)
        for (x1, y1, x2, y2), score, label in zip(
            found.boxes.tolist(), found.scores.tolist(), found.labels, strict=True
        ):
            category = {"category_id": self._classes[label].id, "category_name": self._classes[label].name}
            self._save(origin | category | {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
        self.tally.detections += len(found.scores)
        self.tally.drawn += int((found.scores >= self._draw_from).sum())
        return lambda: draw_detections(image, found, self._draw_from)


def best_threshold(run: Run) -> float | None:
    """The score from which the run's validation had its best F1. An unfinished or imported run has none."""
    try:
        return float(run.metrics()["best_f1"]["threshold"])
    except (InputError, LookupError, TypeError):
        return None


def _list_others(files: Sequence[Path], listing: Path) -> list[str]:
    listing.unlink(missing_ok=True)
    if not files:
        return []
    with replacing(listing) as file:
        file.writelines(bytes(path) + b"\n" for path in files)
    return [*describe_others(files), f"{listing} lists the {len(files):,} file(s) that were not read"]


def _drawing_names(media: Sequence[Medium]) -> list[list[str]]:
    """Each file's name as a JPEG or an MP4; with its number in front, if any two would be the same."""
    names = []
    for path, kind, pages in media:
        if kind == "pages":
            names.append([f"{path.stem}-page{page}.jpg" for page in range(pages)])
        else:
            names.append([path.stem + (".jpg" if kind == "image" else ".mp4")])
    if len({name.casefold() for of_one in names for name in of_one}) == sum(map(len, names)):
        return names
    return [[f"{number}_{name}" for name in of_one] for number, of_one in enumerate(names, 1)]


@contextmanager
def _json_list(path: Path) -> Iterator[Callable[[Record], None]]:
    """A function that appends to a list on the disk. The records so far are kept however the block ends."""
    failure, count = None, 0

    def append(record: Record) -> None:
        nonlocal count
        separator = b",\n" if count else b""
        file.write(separator + json.dumps(record, allow_nan=False).encode())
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

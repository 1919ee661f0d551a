"""Videos, read and written a frame at a time by OpenCV's FFmpeg."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2

from frcnn.data.records import Image
from frcnn.errors import InputError

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".flv"}
)
_USUAL_RATE = 25.0


class Video:
    """A video file's frames in RGB, turned as a player shows them."""

    def __init__(self, path: Path) -> None:
        self._path, self._capture = path, cv2.VideoCapture(_for_opencv(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise InputError(f"{path}: not a video in a known format, or truncated")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate <= 1000 else _USUAL_RATE  # frames a second
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)  # an estimate, or 0

    def frames(self) -> Iterator[Image]:
        count = 0
        while (frame := self._capture.read()[1]) is not None:
            count += 1
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)  # type: ignore[misc]
        if not count:
            raise InputError(f"{self._path}: no frame of the video can be decoded")
        if count < 0.95 * self.length - 1:
            warnings.warn(f"{self._path} ends after {count:,} of its {self.length:,} frames", stacklevel=1)


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[Image], None]]:
    """A function that appends a frame to an MP4 file. The frames so far are kept however the block ends.

    If they could not be written, the end of the block says so.
    """
    partial = path.with_name(".partial.mp4")
    writer, count = cv2.VideoWriter(), 0

    def append(frame: Image) -> None:
        nonlocal count
        if not count:
            codec = cv2.VideoWriter.fourcc(*"mp4v")  # OpenCV's wheels have no H.264 encoder
            writer.open(_for_opencv(partial), cv2.CAP_FFMPEG, codec, rate, frame.shape[1::-1])
        count += 1
        if writer.isOpened():
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    whole = False
    try:
        yield append
    finally:
        writer.release()
        # OpenCV reports no failure to write, so the file is opened again and its frames are counted.
        with suppress(InputError, OSError):
            if count and Video(partial).length == count:
                partial.replace(path)
                whole = True
        partial.unlink(missing_ok=True)
    if count and not whole:
        raise InputError(
            f"{path} cannot be written: the disk is full, or the frames are too large for MPEG-4"
        )


def _for_opencv(path: Path) -> str:
    """Absolute, or FFmpeg would take a name such as `take:2.mp4` for an address."""
    name = str(path.absolute())
    if os.fsencode(name) != name.encode(errors="replace"):  # OpenCV crashes on these
        raise InputError(f"{name!a}: the path of a video must be UTF-8. Rename it")
    return name

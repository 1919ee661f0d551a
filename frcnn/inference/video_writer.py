"""Writing frames, each at its own time, as a video that browsers play."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av

from frcnn.disk.files import replacing
from frcnn.display.drawing import Image
from frcnn.errors import InputError

_TICK = Fraction(1, 90_000)


class _Encoder:
    """A frame is written once the next has come, which tells how long it is shown."""

    def __init__(self, file: BinaryIO, size: tuple[int, ...]) -> None:
        self._container = av.open(file, "w", format="mp4")
        # Without look-ahead, each frame gives its packet at once.
        options = {"preset": "veryfast", "tune": "zerolatency", "crf": "20", "colorspace": "smpte170m"}
        self._stream = self._container.add_stream("libx264", options=options)
        codec = self._stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in size[:2])
        codec.pix_fmt = "yuv420p"
        self._stream.time_base = codec.time_base = _TICK
        self._waiting: list[av.Packet] = []
        self._tick, self._gap = -1, 0

    def add(self, image: Image, time: float, period: float) -> None:
        frame = av.VideoFrame.from_ndarray(image, format="rgb24")
        tick = max(round(time / _TICK), self._tick + 1)
        self._gap = tick - self._tick if self._waiting else round(period / _TICK)
        self._write_waiting()
        frame.pts, frame.time_base, self._tick = tick, _TICK, tick
        self._waiting = self._stream.encode(frame)

    def finish(self) -> None:
        self._waiting += self._stream.encode()
        self._write_waiting()
        self._container.close()

    def _write_waiting(self) -> None:
        for packet in self._waiting:
            packet.duration = self._gap
            self._container.mux(packet)
        self._waiting = []


@contextmanager
def video_writer(path: Path, period: float) -> Iterator[Callable[[Image, float], None]]:
    """A function that adds a frame, at its time, to an MP4 file in H.264.

    The frames so far are kept however the block ends. If they could not be written, its end says so.
    """
    encoder, failure = None, None

    def append(image: Image, time: float) -> None:
        nonlocal encoder, failure
        try:
            if failure is None:
                encoder = encoder or _Encoder(files.enter_context(replacing(path)), image.shape)
                encoder.add(image, time, period)
        except (av.FFmpegError, OSError) as error:
            failure = error

    files = ExitStack()
    try:
        yield append
    finally:
        try:
            with files:
                if failure:
                    raise failure
                if encoder:
                    encoder.finish()
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{path} cannot be written: {error.strerror}") from None

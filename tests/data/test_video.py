"""Videos as a player shows them, and the copies that `detect` draws. OpenCV is the second reader."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from frcnn.data.media import find_media
from frcnn.data.video import open_video
from frcnn.errors import InputError
from frcnn.inference.video_writer import video_writer

UNEVEN = [0, 0.127, 0.198, 0.301, 0.384, 0.523]


def film(path, times=UNEVEN, codec="mjpeg", damaged=(), pixel_shape=None, **options):
    """Each frame is a lighter grey than the last, with a white upper left corner."""
    with av.open(path, "w", **options) as container:
        stream = container.add_stream(codec, 25)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 96, 64, "yuvj420p" if codec == "mjpeg" else "yuv420p"
        container.metadata["title"] = "cafe"
        if codec == "mjpeg":
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if pixel_shape:
            stream.codec_context.sample_aspect_ratio = pixel_shape
        for number, time in enumerate(times):
            image = np.full((64, 96, 3), 20 * number % 200, np.uint8)
            image[:16, :32] = 255
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = round(1000 * time) if codec == "mjpeg" else number
            for packet in stream.encode(frame):
                if number in damaged:
                    packet.update(bytes(packet.size))
                container.mux(packet)
        container.mux(stream.encode())
    return path


def read(path):
    with open_video(path) as video:
        return list(video.frames(None)), video.faults


def test_each_frame_has_its_own_time(tmp_path):
    frames, faults = read(film(tmp_path / "a.mkv", [2 + time for time in UNEVEN]))
    assert [frame[1:] for frame in frames] == list(enumerate(UNEVEN)) and not faults


def test_a_damaged_frame_costs_no_other_its_number(tmp_path):
    frames, faults = read(film(tmp_path / "a.mkv", np.arange(7) / 25, damaged=[2, 3]))
    assert [frame.number for frame in frames] == [0, 1, 4, 5, 6]
    assert [frame.image[-1, -1, 0] for frame in frames] == pytest.approx([0, 20, 80, 100, 120], abs=2)
    assert len(faults) == 1 and faults[0].endswith("damaged frames left out: 2, 3")


def test_jpegs_end_to_end_are_a_video(tmp_path):
    path = film(tmp_path / "camera.mjpeg", np.arange(5) / 25)
    assert find_media([path], lambda file: False)[0][0].kind == "video" and len(read(path)[0]) == 5


@pytest.mark.parametrize(
    ("codec", "container"),
    [("mpeg2video", "mpegts"), ("libx264", "h264"), ("libx264", "avi"), ("libvpx", "webm")],
)
def test_any_container_is_known_by_its_contents(tmp_path, codec, container):
    path = film(tmp_path / "recording.dat", codec=codec, format=container)
    (tmp_path / "notes.txt").write_text("FFmpeg would play this.\n" * 200)
    assert find_media([tmp_path], lambda file: False) == ([(path, "video", 1)], [tmp_path / "notes.txt"])
    frames, faults = read(path)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 25) and not faults


def test_recordings_that_were_joined_go_on_in_time(tmp_path):
    path = film(tmp_path / "a.ts", codec="libx264")
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.time for frame in read(path)[0]] == pytest.approx(np.arange(12) / 25)


def test_wide_pixels_are_made_square(tmp_path):
    image = read(film(tmp_path / "a.mp4", codec="libx264", pixel_shape=Fraction(2)))[0][0].image
    assert image.shape == (64, 192, 3) and image[8, 56, 0] > 240 and image[8, 72, 0] < 20


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
    ],
)
def test_a_video_is_turned_and_mirrored_as_it_says(tmp_path, matrix, turn):
    path = film(tmp_path / "a.mp4", codec="libx264")
    stored, contents = read(path)[0][0].image, bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", contents, contents.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(contents)
    assert np.array_equal(read(path)[0][0].image, turn(stored))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_video_that_was_cut_short_says_so(tmp_path, name):
    path = film(tmp_path / name, np.arange(200) / 25, "mpeg4")
    assert not read(path)[1]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "of its 8.0 seconds" in read(path)[1][-1]


def test_a_title_that_is_not_utf_8_does_not_matter(tmp_path):
    path = film(tmp_path / "a.avi", codec="mpeg4")
    assert b"cafe" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    with open_video(path) as video:
        assert len(list(video.frames(None))) == len(UNEVEN)


def test_a_playlist_opens_no_other_file(tmp_path):
    film(tmp_path / "other.mkv")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(InputError, match="not a video"):
        read(tmp_path / "a.mp4")


@pytest.mark.parametrize("times", [UNEVEN, np.arange(5) / 119.917, [0, 30, 60]])
def test_a_drawn_video_keeps_its_times_and_colours(tmp_path, times):
    with video_writer(tmp_path / "a.mp4", 0.04) as append:
        for time in times:
            append(np.full((63, 95, 3), (200, 40, 90), np.uint8), time)
    capture, seen = cv2.VideoCapture(str(tmp_path / "a.mp4")), []
    while (image := capture.read()[1]) is not None:
        assert image[0, 0, ::-1].tolist() == pytest.approx((200, 40, 90), abs=4)
        seen.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    assert seen == pytest.approx(times, abs=1e-4)
    with av.open(tmp_path / "a.mp4") as container:
        (stream,) = container.streams
        assert (stream.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert container.duration / 1e6 == pytest.approx(2 * times[-1] - times[-2], abs=1e-3)


def test_a_video_that_cannot_be_written_says_so_after_its_last_frame(tmp_path):
    (tmp_path / "file").touch()
    added = []
    with (
        pytest.raises(InputError, match="cannot be written"),
        video_writer(tmp_path / "file/a.mp4", 1) as append,
    ):
        added += [append(np.zeros((8, 8, 3), np.uint8), time) for time in range(3)]
    assert len(added) == 3

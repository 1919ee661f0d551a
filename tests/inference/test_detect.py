"""`frcnn detect` on videos, and when things go wrong; and Ctrl-C in any command."""

import gc
import json
import shutil
import signal
import sys
import tracemalloc

import click
import cv2
import numpy as np
import PIL.Image
import pytest

import frcnn as package
from frcnn.commands import cli
from small_runs import frcnn


def saved(out):
    return json.loads((out / "detections.json").read_text())


def write_video(path, frames):
    writer = cv2.VideoWriter(
        str(path), cv2.VideoWriter.fourcc(*"FFV1"), 12, frames[0].shape[1::-1]
    )  # lossless
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def read_video(path):
    capture = cv2.VideoCapture(str(path))
    return [capture.read()[1] for _ in range(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))], capture.get(
        cv2.CAP_PROP_FPS
    )


@pytest.fixture(scope="module")
def loaded(trained_run):
    return package.load(trained_run)


@pytest.fixture
def frames(scenes):
    return [cv2.resize(cv2.imread(str(scenes / f"val/{n}.png")), (128, 96)) for n in (1, 2, 3)]


@pytest.fixture
def detect(trained_run, loaded, tmp_path, monkeypatch):
    """Runs the command on a detector that is traced once. `before` is called with each image's number."""

    def detect(*arguments, before=lambda number: None):
        class Counting:
            calls = 0

            def _detect_in(self, image, path):
                self.calls += 1
                before(self.calls)
                return loaded.detect(image)

        monkeypatch.setattr("frcnn.inference.detect.load", lambda *_, **__: Counting())
        return frcnn("detect", trained_run, *arguments, "--out", tmp_path / "out")

    return detect


@pytest.fixture
def ctrl_c():
    """A shell starts a background job with Ctrl-C ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def test_each_frame_of_a_video_is_treated_as_an_image(detect, loaded, frames, tmp_path):
    clip = write_video(tmp_path / "take:1 %d.avi", frames)
    for _ in range(2):
        ended = detect(clip)
        assert ended.status == 0 and "3 frame(s)" in ended.out
    for number, frame in enumerate(frames):
        expected = loaded.detect(frame[..., ::-1]).scores.tolist()
        assert (
            expected
            and [row["score"] for row in saved(tmp_path / "out") if row["frame"] == number] == expected
        )
    drawn, rate = read_video(tmp_path / "out/take:1 %d.mp4")
    assert (len(drawn), rate) == (3, 12)
    changes = [
        np.abs(cv2.resize(a, (128, 96)).astype(int) - b).max(axis=2)
        for a, b in zip(drawn, frames, strict=True)
    ]
    assert all(
        np.median(change) < 10 and change.max() > 80 for change in changes
    )  # the scene, with lines on it


@pytest.mark.slow
def test_a_long_video_takes_no_more_memory(detect, frames, tmp_path):
    used = {}

    def measure(number):
        if number in (10, 88):  # the same scene
            gc.collect()
            sys._clear_type_cache()  # which holds on to the names of attributes, up to a fixed number
            used[number] = tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert detect(write_video(tmp_path / "long.avi", frames * 30), before=measure).status == 0
    finally:
        tracemalloc.stop()
    # Keeping the records would cost over a kilobyte a frame, and keeping the frames 36.
    assert used[88] - used[10] < 78 * 300


def test_files_that_cannot_be_read_or_drawn_cost_nothing_else(detect, scenes, tmp_path):
    PIL.Image.new("RGB", (65_600, 40)).save(tmp_path / "wide.png")
    (tmp_path / "broken.mp4").write_text("not a video")
    ended = detect(tmp_path / "wide.png", tmp_path / "broken.mp4", scenes / "val/1.png")
    assert ended.status == 2 and "wide.jpg cannot be" in ended.err and "broken.mp4: not a video" in ended.err
    assert 3 in {row["image_id"] for row in saved(tmp_path / "out")}
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        ".frcnn_output",
        "1.jpg",
        "detections.json",
    ]


@pytest.mark.parametrize(("presses", "kept"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("key", ["image_id", "frame"])
def test_ctrl_c_keeps_the_results_so_far(detect, scenes, frames, tmp_path, ctrl_c, key, presses, kept):
    source = write_video(tmp_path / "clip.avi", frames) if key == "frame" else scenes / "val"
    ended = detect(source, before=lambda number: [ctrl_c() for _ in range(presses * (number == 2))])
    assert ended.status == 130 and len({row[key] for row in saved(tmp_path / "out")}) == kept
    if key == "frame":
        assert len(read_video(tmp_path / "out/clip.mp4")[0]) == kept
    assert detect(source).status == 0


def test_drawing_from_the_best_threshold(detect, trained_run, scenes, tmp_path):
    best = json.loads((trained_run / "metrics.json").read_text())["best_f1"]["threshold"]
    ended = detect(scenes / "val", "--draw-from", "best")
    assert f" {sum(row['score'] >= best for row in saved(tmp_path / 'out'))} drawn" in ended.out
    assert f"draws from {best:.2f}" in detect(scenes / "val/1.png", "--draw-from", 1).out
    unscored = shutil.copytree(trained_run, tmp_path / "run", ignore=shutil.ignore_patterns("metrics.json"))
    ended = frcnn("detect", unscored, scenes / "val", "--out", tmp_path / "out", "--draw-from", "best")
    assert ended.status == 2 and "no best threshold" in ended.err


@pytest.mark.parametrize("wrapped", [False, True])
def test_ctrl_c_ends_any_command_with_130(monkeypatch, ctrl_c, wrapped):
    def work():
        try:
            ctrl_c()
        except KeyboardInterrupt as error:
            raise RuntimeError("as from a PyFunc") if wrapped else error from None

    monkeypatch.setitem(cli.frcnn.commands, "work", click.Command("work", callback=work))
    assert frcnn("work")[::2] == (130, "Stopped.\n")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_everything_in_a_folder_is_processed_or_named(detect, loaded, frames, tmp_path):
    folder, pictures = tmp_path / "in", [PIL.Image.fromarray(frame[..., ::-1]) for frame in frames]
    (folder / "deep").mkdir(parents=True)
    (folder / "deep/loop").symlink_to(folder)
    pictures[0].save(folder / "moving.png", save_all=True, append_images=pictures[1:], duration=[50, 200, 50])
    pictures[0].save(folder / "pages.tif", save_all=True, append_images=pictures[1:])
    pictures[0].save(folder / "unnamed", "PNG")
    write_video(folder / "deep/clip.avi", frames)
    for name in ("IMG_1.HEIC", "labels.json", "._pages.tif"):
        (folder / name).write_text("{}")
    ended = detect(folder, folder / "unnamed")
    assert ended.status == 0 and "4 image(s) and 6 frame(s)" in ended.out and "IMG_1.HEIC" in ended.out
    assert (tmp_path / "out/not_read.txt").read_text() == f"{folder}/IMG_1.HEIC\n{folder}/labels.json\n"
    assert {"moving.mp4", "pages-page2.jpg", "unnamed.jpg", "clip.mp4"} <= {
        path.name for path in (tmp_path / "out").iterdir()
    }
    last = loaded.detect(frames[2][..., ::-1]).scores.tolist()
    for key, value in (("page", 2), ("time", 0.25)):
        assert [row["score"] for row in saved(tmp_path / "out") if row.get(key) == value] == last
    with pytest.warns(UserWarning, match="Only the first frame or page"):
        loaded.detect(folder / "pages.tif")
    (tmp_path / "empty").mkdir()
    assert "no images or videos" in detect(tmp_path / "empty").err


def test_two_commands_do_not_mix_their_results(detect, scenes, tmp_path):
    second = []
    detect(scenes / "val/1.png", before=lambda _: second.append(detect(scenes / "val/2.png")))
    assert second[0].status == 2 and "Another command is writing" in second[0].err
    first = saved(tmp_path / "out")
    assert "They are now in" in detect(scenes / "val/2.png").err
    assert saved(tmp_path / "out/earlier-1") == first != saved(tmp_path / "out")
    assert sorted(path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.rglob("*.jpg")) == [
        "2.jpg",
        "earlier-1/1.jpg",
    ]


def test_python_and_the_command_scale_16_bits_as_the_run_does(detect, trained_run, frames, tmp_path):
    cv2.imwrite(str(tmp_path / "deep.png"), frames[0].astype(np.uint16) * 8 + 30_000)
    detector = package.load(trained_run, settings={"data.pixel_range": [30_000, 32_048]})
    expected = detector.detect(frames[0][..., ::-1]).scores.tolist()
    assert detector.detect(tmp_path / "deep.png").scores.tolist() == expected
    detect(tmp_path / "deep.png", "--set", "data.pixel_range=[30000, 32048]")
    assert [row["score"] for row in saved(tmp_path / "out")] == expected

"""Decoding images, and checking them against their annotations."""

import contextlib
import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from dataset_files import coco, load_all, load_training, names, repairs, write_coco, write_image, write_json
from frcnn.data.headers import read_header
from frcnn.data.images import pixels, read_image
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

PICTURE = np.zeros((48, 64, 3), np.uint8)
PICTURE[:16, :32], PICTURE[16:, :32], PICTURE[:, 32:] = (250, 0, 0), (0, 200, 0), (40, 40, 160)


def difference(image, expected):
    assert (image.shape, image.dtype) == (expected.shape, np.uint8)
    return np.abs(image.astype(int) - expected).mean()


def save_turned(path, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(PICTURE).save(path, exif=exif, quality=95)


@pytest.mark.parametrize(
    "name", ["RGB.png", "RGB.bmp", "RGBA.png", "P.png", "L.jpg", "LA.png", "1.png", "CMYK.jpg", "CMYK.tif"]
)
def test_every_colour_mode_gives_rgb(tmp_path, name):
    converted = PIL.Image.fromarray(PICTURE).convert(name.partition(".")[0])
    converted.save(tmp_path / name, quality=95) if name.endswith("jpg") else converted.save(tmp_path / name)
    assert difference(read_image(tmp_path / name), np.asarray(converted.convert("RGB"))) < 2


@pytest.mark.parametrize("factor", [1, 4, 16, 64, 257])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_files_use_the_range_whatever_the_depth_of_the_camera(tmp_path, factor, suffix):
    path, deep = tmp_path / f"a.{suffix}", PICTURE.astype(np.uint16) * factor
    cv2.imwrite(str(path), deep[..., ::-1])
    assert difference(read_image(path), PICTURE) == 0
    cv2.imwrite(str(path), deep[..., 0])
    assert difference(read_image(path), PICTURE[..., [0, 0, 0]]) == 0


@pytest.mark.parametrize(
    "options", [{}, {"optimize": True}, {"restart_marker_blocks": 1}, {"progressive": True}]
)
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(tmp_path, options):
    path = tmp_path / "a.jpg"
    PIL.Image.fromarray(PICTURE).resize((24, 20)).save(path, **options)
    whole, contents = read_image(path), path.read_bytes()
    path.write_bytes(contents[:-2])
    assert np.array_equal(read_image(path), whole)
    for length in range(contents.index(b"\xff\xda"), len(contents) - 2):
        path.write_bytes(contents[:length])
        with contextlib.suppress(InputError):  # a last byte or two may hold nothing that shows
            assert np.array_equal(read_image(path), whole) and length > len(contents) - 6


def test_floating_point_pixels_are_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "a.tif"), np.ones((8, 8), np.float32))
    with pytest.raises(InputError, match=r"a\.tif: .*(float32|OpenCV lacks)"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_exif_rotation_agrees_with_pillow(tmp_path, suffix, orientation):
    path = tmp_path / f"a.{suffix}"
    save_turned(path, orientation)
    with path.open("rb") as file:
        expected = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(file)))
    assert difference(read_image(path), expected) < 3
    assert difference(read_image(path, upright=False), PICTURE) < 3
    assert read_header(path)[:2] == (expected.shape[:2], PICTURE.shape[:2])


@pytest.mark.parametrize(("stated", "turns"), [((64, 48), -1), ((None, None), -1), ((48, 64), 0)])
@pytest.mark.parametrize("suffix", ["jpg", "tif", "avif"])
def test_the_annotated_size_decides_whether_a_photo_is_turned(tmp_path, suffix, stated, turns):
    save_turned(tmp_path / f"a0.{suffix}", 6)
    data = coco(boxes=[[("cat", 0, 0, 32, 16)]])
    data["images"][0].update(height=stated[0], width=stated[1])
    write_json(tmp_path / "annotations.json", data)
    split = load_all(tmp_path)
    assert difference(pixels(split.examples[0]), np.rot90(PICTURE, turns)) < 3
    assert any("EXIF" in note for note in split.notes) == (turns == 0)


def test_damaged_exif_data_does_not_spoil_an_image(tmp_path):
    PIL.Image.fromarray(PICTURE).save(tmp_path / "a.jpg", exif=b"Exif\0\0not a TIFF header", quality=95)
    assert difference(read_image(tmp_path / "a.jpg"), PICTURE) < 3


@pytest.mark.parametrize("size", [(60, 1000), (8, 8)])
def test_extreme_shapes(tmp_path, size):
    data = coco(boxes=[[("cat", 1, 1, 7, 7)]]) | {"images": [{"id": 10, "file_name": "a.png"}]}
    write_json(tmp_path / "annotations.json", data)
    write_image(tmp_path / "a.png", size)
    assert pixels(load_all(tmp_path).examples[0]).shape == (*size, 3)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    path = write_image(tmp_path / "a.png")
    png = bytearray(path.read_bytes())
    png[16:24] = struct.pack(">II", 20_000, 12_501)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    path.write_bytes(png)
    with pytest.raises(InputError, match=r"a\.png: the image is over the limit of 250,000,000 pixels"):
        read_image(path)


def test_every_bad_image_is_named_at_once(tmp_path):
    write_coco(tmp_path / "annotations.json", tmp_path, coco())
    (tmp_path / "a0.jpg").unlink()
    (tmp_path / "a1.jpg").write_bytes(b"")
    (tmp_path / "a2.jpg").write_text("<html>404</html>")
    with pytest.raises(InputError) as error:
        load_all(tmp_path)
    heading, missing, empty, page = str(error.value).splitlines()
    assert "3 of 3 images" in heading
    assert "image 10: 'a0.jpg' is missing" in missing
    assert "a1.jpg: the file is empty" in empty
    assert "a2.jpg: not an image" in page


def test_truncation_is_found_before_training(tmp_path):
    write_coco(tmp_path / "train.json", tmp_path, coco())
    write_coco(tmp_path / "val.json", tmp_path, coco("b"))
    (tmp_path / "a1.jpg").write_bytes((tmp_path / "a1.jpg").read_bytes()[:-500])
    settings, truncated = DataSettings(str(tmp_path)), r"a1\.jpg: the image is truncated"
    with pytest.raises(InputError, match=truncated):
        load_training(settings)


def test_an_image_replaced_during_a_run_is_named(tmp_path):
    write_coco(tmp_path / "annotations.json", tmp_path, coco())
    example = load_all(tmp_path).examples[0]
    write_image(example.source, (10, 20))
    with pytest.raises(InputError, match=r"a0\.jpg has changed since"):
        pixels(example)


@pytest.mark.parametrize(
    ("written", "on_disk"),
    [("caf\u00e9 1.jpg", "cafe\u0301 1.jpg"), ("my%20cat.jpg", "my cat.jpg"), ("a.jpg", "deep/er/a.JPEG")],
)
def test_file_names_from_other_systems(tmp_path, written, on_disk):
    write_image(tmp_path / "images" / on_disk)
    write_json(
        tmp_path / "annotations.json", coco(boxes=[[]]) | {"images": [{"id": 1, "file_name": written}]}
    )
    assert load_all(tmp_path).examples[0].source == tmp_path / "images" / on_disk


def test_namesakes_are_told_apart_by_their_folders_or_refused(tmp_path):
    for folder in ("day", "night"):
        write_image(tmp_path / "images" / folder / "1.jpg")

    def load(*file_names):
        images = [
            {"id": n, "file_name": name, "width": 64, "height": 48} for n, name in enumerate(file_names)
        ]
        write_json(tmp_path / "annotations.json", {"images": images})
        return load_all(tmp_path)

    split = load("D:\\x\\night\\1.jpg", "D:\\x\\day\\1.jpg")
    assert [example.source.parent.name for example in split.examples] == ["night", "day"]
    with pytest.raises(InputError, match=r"'1\.jpg' could be any of .*day.*night"):
        load("1.jpg")
    twice = load("day/1.jpg", "day/1.jpg")
    assert names(twice) == ["1.jpg", "1.jpg"]
    assert repairs(twice) == {"files listed under several ids kept as separate images": ["day/1.jpg"]}
    (tmp_path / "images/night/1.jpg").unlink()
    with pytest.raises(InputError, match="both lead to"):
        load("day/1.jpg", "night/1.jpg")

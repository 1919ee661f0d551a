"""Pixels are what a person sees: 16-bit data, transparency, and EXIF rotations across a dataset."""

import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest

from dataset_files import SIZE, load_all, load_training, voc_object, voc_xml
from format_writers import write_text
from frcnn.data.images import pixels, read_frames, read_image
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

NOISE = np.random.default_rng(0).integers(256, size=(*SIZE, 3), dtype=np.uint8)


def add(path, image, stated=SIZE, orientation=1):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    write_text(path.with_suffix(".xml"), voc_xml(path.name, [voc_object("cat", 2, 2, 9, 9)], stated))
    PIL.Image.fromarray(image).save(path, exif=exif)


def two_tones(cool, warm):
    image = np.full(SIZE, cool, np.uint16)
    image[:24] = warm
    return image


@pytest.mark.parametrize(
    ("cool", "warm", "spoil", "greys"),
    [
        (29_500, 30_700, {}, [0, 255]),
        (29_500, 30_700, {(47, 0): 60_000, (47, 1): 3, 40: 0, 41: 65_535}, [0, 255]),
        (320, 3200, {(47, 0): 65_535}, [20, 200]),  # 12 bits, of which it fills over half
        (1000, 1010, {}, [123, 133]),  # noise is not stretched
    ],
)
def test_a_16_bit_image_is_scaled_by_its_robust_range(tmp_path, cool, warm, spoil, greys):
    image = two_tones(cool, warm)
    for place, value in spoil.items():
        image[place] = value
    add(tmp_path / "a.png", image)
    for shown in (read_image(tmp_path / "a.png"), pixels(load_all(tmp_path).examples[0])):
        assert shown[[30, 0], 5, 0].tolist() == greys


def test_a_dataset_has_one_scale_which_is_its_training_splits(tmp_path):
    add(tmp_path / "train/a.png", two_tones(20_000, 20_512))
    add(tmp_path / "train/b.png", two_tones(21_023, 20_256))
    add(tmp_path / "val/c.png", two_tones(20_128, 50_000).T.copy(), SIZE[::-1])

    def greys(**settings):
        train, val = load_training(DataSettings(str(tmp_path), split_by="file", **settings))
        return [np.unique(pixels(one)).tolist() for one in (*train.examples, *val.examples)], val.notes

    assert greys()[0] == [[0, 128], [64, 255], [32, 255]]
    assert "20,000 is black and 21,024 is white (data.pixel_range); 1 of 1 go beyond" in greys()[1][-1]
    assert greys(pixel_range=(0, 25_600))[0][0] == [200, 205]
    assert greys(bit_depth=16)[0][2] == greys(bit_depth="brightest")[0][2] == [20_128 >> 8, 50_000 >> 8]


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif"])
def test_transparency_is_put_on_white(tmp_path, name):
    rgba = np.dstack([NOISE, NOISE[::-1, :, 0]])
    PIL.Image.fromarray(rgba).save(tmp_path / name, lossless=True, exact=True)
    expected = PIL.Image.alpha_composite(
        PIL.Image.new("RGBA", SIZE[::-1], "white"), PIL.Image.fromarray(rgba)
    )
    assert np.abs(read_image(tmp_path / name) - np.asarray(expected, int)[..., :3]).max() <= 1


@pytest.mark.parametrize(("mode", "ink", "ground"), [("LA", 0, 255), ("LA", 255, 32), ("P", 0, 255)])
def test_ink_on_a_transparent_ground_shows(tmp_path, mode, ink, ground):
    rgba = np.full((*SIZE, 4), ink, np.uint8)
    rgba[:24, :, 3], rgba[24:, :, 3] = 255, 0
    PIL.Image.fromarray(rgba).convert(mode).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[[0, -1], 0, 0].tolist() == [ink, ground]


def test_an_alpha_that_was_never_set_hides_nothing(tmp_path):
    PIL.Image.fromarray(np.dstack([NOISE, np.zeros(SIZE, np.uint8)])).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), NOISE)


def test_a_rotation_behind_a_pngs_pixels(tmp_path):
    exif = PIL.Image.Exif()
    exif[274] = 6
    chunk, png = b"eXIf" + exif.tobytes()[6:], cv2.imencode(".png", NOISE[..., ::-1])[1].tobytes()
    late = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(png[:-12] + late + png[-12:])
    assert np.array_equal(read_image(tmp_path / "a.png"), np.rot90(NOISE, -1))


@pytest.mark.parametrize("was_applied", [False, True])
def test_what_one_image_shows_of_exif_holds_for_the_dataset(tmp_path, was_applied):
    add(tmp_path / "train/quarter.png", NOISE, SIZE[::-1] if was_applied else SIZE, orientation=6)
    add(tmp_path / "train/half.png", NOISE // 2, orientation=3)
    add(tmp_path / "val/half.png", NOISE[::-1].copy(), orientation=3)
    train, val = load_training(DataSettings(str(tmp_path), split_by="file"))
    assert np.array_equal(pixels(train.examples[0]), np.rot90(NOISE // 2, 2 * was_applied))
    assert np.array_equal(pixels(val.examples[0]), np.rot90(NOISE[::-1], 2 * was_applied))


def test_a_half_turn_is_refused_where_the_evidence_is_mixed(tmp_path):
    add(tmp_path / "a.png", NOISE, SIZE, orientation=6)
    add(tmp_path / "b.png", NOISE, SIZE[::-1], orientation=6)
    assert [one.upright for one in load_all(tmp_path).examples] == [False, True]
    add(tmp_path / "c.png", NOISE, orientation=3)
    with pytest.raises(InputError, match=r"b\.png was labelled with its EXIF rotation and a\.png without"):
        load_all(tmp_path)


def test_each_page_of_a_16_bit_tiff_is_read_with_its_depth(tmp_path):
    pages = [np.full((*SIZE, 3), value, np.uint16) for value in (160, 1600, 3200)]
    cv2.imwritemulti(str(tmp_path / "a.tif"), pages)
    assert [page.decode().max() for page in read_frames(tmp_path / "a.tif", (0, 4096))] == [10, 100, 200]


def test_transparency_does_not_cost_a_16_bit_image_its_scale(tmp_path):
    bgra = np.dstack([NOISE[..., ::-1].astype(np.uint16) * 16, np.full(SIZE, 65_535, np.uint16)])
    bgra[0, :, 3] = 0
    cv2.imwrite(str(tmp_path / "a.png"), bgra)
    shown = read_image(tmp_path / "a.png")
    assert np.array_equal(shown[1:], NOISE[1:]) and shown[0].min() == 255

"""Drawn boxes and sheets."""

import numpy as np
import PIL.Image
import pytest

from frcnn.display.drawing import draw_boxes, save_image, save_sheet
from frcnn.errors import InputError


def grey(height, width, level=128):
    return np.full((height, width, 3), level, np.uint8)


def painted(image):
    """The (x1, y1, x2, y2) around everything that is not the grey background."""
    rows, columns = np.nonzero((image != 128).any(axis=2))
    return [columns.min(), rows.min(), columns.max(), rows.max()]


@pytest.mark.parametrize(("side", "drawn_side"), [(120, 480), (600, 600), (2400, 2400)])
def test_a_box_is_drawn_where_it_is_on_a_copy(side, drawn_side):
    image, box = grey(side, side), np.array([0.1, 0.3, 0.5, 0.9])
    drawn = draw_boxes(image, [box * side], [""], [0])
    assert drawn.shape == (drawn_side, drawn_side, 3)
    np.testing.assert_allclose(painted(drawn), box * drawn_side, atol=2)
    assert (drawn[drawn_side // 2, drawn_side // 4] == 128).all()
    assert (image == 128).all()


def test_a_label_decides_the_colour():
    drawn = draw_boxes(grey(500, 500), [[x, 50, x + 50, 150] for x in (50, 150, 250)], [""] * 3, [0, 1, 0])
    first, second, third = drawn[100, [50, 150, 250]].astype(int)
    assert (first == third).all()
    assert np.abs(first - second).sum() > 100


def test_accented_letters_have_glyphs_of_their_own():
    drawn = {draw_boxes(grey(100, 500), [[9, 50, 99, 90]], [letter], [0]).tobytes() for letter in "eéěжωñ"}
    assert len(drawn) == 6


def test_a_caption_in_a_corner_stays_whole():
    def ink(box):
        return (draw_boxes(grey(500, 500), [box], ["a long caption 0.99"], [0]).max(axis=2) < 20).sum()

    assert ink([490, 0, 500, 10]) == pytest.approx(ink([200, 200, 210, 210]), rel=0.3)
    assert ink([490, 0, 500, 10]) > 20


def test_a_caption_never_covers_a_more_important_one():
    box = [100, 100, 300, 300]
    alone = draw_boxes(grey(500, 500), [box], ["first"], [0])
    crowded = draw_boxes(grey(500, 500), [box] * 9, ["first"] + ["x"] * 8, range(9))
    np.testing.assert_array_equal(crowded[:99], alone[:99])


def test_no_boxes_leave_the_image_as_it_is():
    np.testing.assert_array_equal(draw_boxes(grey(60, 1000), np.zeros((0, 4)), [], []), grey(60, 1000))


def test_a_sheet_holds_every_image_whatever_its_shape(tmp_path):
    shapes = {60: (60, 1000), 110: (8, 8), 160: (2000, 1), 210: (900, 1200)}
    save_sheet([grey(*shape, level) for level, shape in shapes.items()], [""] * 4, tmp_path / "new/sheet.png")
    assert set(shapes) < set(np.unique(np.asarray(PIL.Image.open(tmp_path / "new/sheet.png"))))


def test_a_title_is_written_below_its_own_image_however_long(tmp_path):
    save_sheet([grey(50, 100, 90)] * 2, ["a\nlong é name " * 20, ""], tmp_path / "sheet.png")
    rows, columns = np.nonzero(np.asarray(PIL.Image.open(tmp_path / "sheet.png"))[..., 0] > 90)
    assert rows.min() >= 6 + 50 and 90 < columns.max() < 6 + 100


def test_an_image_is_saved_as_rgb_or_refused_by_name(tmp_path):
    image = grey(4, 4) * np.uint8([1, 0, 0])
    save_image(image, tmp_path / "é.png")
    np.testing.assert_array_equal(PIL.Image.open(tmp_path / "é.png"), image)
    with pytest.raises(InputError, match=r"a\.xyz cannot be written"):
        save_image(image, tmp_path / "a.xyz")

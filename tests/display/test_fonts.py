"""Names in any script are drawn with a font that has them, or the lack is reported."""

import io
import warnings

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib.figure import Figure

from frcnn.display import fonts
from frcnn.display.drawing import draw_boxes


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The system has a broken font, and one whose only letter, 猫, is a filled block."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0)), pen.lineTo((0, 800)), pen.lineTo((1000, 800)), pen.lineTo((1000, 0)), pen.closePath()
    builder.setupGlyphOrder([".notdef", "cat"])
    builder.setupCharacterMap({ord("猫"): "cat"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "cat": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "cat": (1000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": tmp_path.name, "styleName": "Regular"})
    builder.setupOS2(), builder.setupPost()
    builder.save(tmp_path / "block.ttf")
    (tmp_path / "broken.ttf").write_text("no font")
    monkeypatch.setattr(
        fonts, "_installed", lambda: [str(tmp_path / "broken.ttf"), str(tmp_path / "block.ttf")]
    )
    fonts._font_for.cache_clear(), fonts._report_lacking.cache_clear()
    yield
    fonts._font_for.cache_clear()


def black_in_a_caption(text):
    drawn = draw_boxes(np.full((400, 1800, 3), 128, np.uint8), [[100, 100, 300, 300]], [text], [0])
    return (drawn.max(axis=2) < 20).sum()


def black_in_a_plot(text):
    figure, pixels = Figure(dpi=72), io.BytesIO()
    fonts.show_literally([figure.text(0.1, 0.5, text, fontsize=40)])
    figure.savefig(pixels, format="raw")
    return (np.frombuffer(pixels.getvalue(), np.uint8).reshape(-1, 4)[:, 0] < 20).sum()


@pytest.mark.parametrize("black_in", [black_in_a_caption, black_in_a_plot])
def test_a_letter_comes_from_an_installed_font_and_the_rest_from_the_default(black_in):
    with warnings.catch_warnings(action="error"):
        block = black_in("猫 $_0.9$") - black_in(" $_0.9$")
    assert block == pytest.approx(40 * 32, rel=0.1)  # both draw at 40 pixels


@pytest.mark.parametrize("black_in", [black_in_a_caption, black_in_a_plot])
@pytest.mark.parametrize(("name", "advice"), [("犬と", "CJK.*fonts-noto-cjk"), ("कमल", "Devanagari.*Noto")])
def test_a_lacking_font_is_named_once(black_in, name, advice):
    with pytest.warns(UserWarning, match=advice) as caught:
        assert black_in(name) == black_in("\N{WHITE SQUARE}" * len(name))
    assert len(caught) == 1


def test_line_breaks_and_control_characters_do_not_break_a_caption():
    assert fonts.drawable("a\nb\tc\x07") == "a b c\N{WHITE SQUARE}"

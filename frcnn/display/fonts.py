"""Fonts for the user's own words, in whatever script they are."""

import unicodedata
import warnings
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.text import Text

# Pillow's and OpenCV's own fonts lack most accents, and the system may have no fonts at all.
DEFAULT = str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf")
_PLACEHOLDER = "\N{WHITE SQUARE}"


def stretches(text: str) -> list[tuple[str, str]]:
    """`text` in pieces, each with the file of a font that has all its letters.

    A letter that no installed font has becomes a square, with a warning that says what to install.
    """
    text = " ".join(unicodedata.normalize("NFC", text).splitlines()).expandtabs(1)
    if text.isascii() and text.isprintable():
        return [(text, DEFAULT)]
    letters = [(letter, font) if (font := _font_for(letter)) else (_PLACEHOLDER, DEFAULT) for letter in text]
    return [
        ("".join(letter for letter, _ in stretch), font)
        for font, stretch in groupby(letters, key=lambda pair: pair[1])
    ]


def drawable(text: str) -> str:
    """`text` as it will be drawn. A plot's ticks need it, since they forget a text that is set later."""
    return "".join(piece for piece, _ in stretches(text))


def show_literally(labels: Iterable["Text"]) -> None:
    """Have matplotlib draw these as they are written: not as mathematics, and in fonts that can."""
    from matplotlib import font_manager  # matplotlib takes half a second to import

    for label in labels:
        families = []
        for path in dict.fromkeys([DEFAULT, *(font for _, font in stretches(label.get_text()))]):
            families.append(font_manager.get_font(path).family_name)
            if families[-1] not in font_manager.get_font_names():  # installed since it made its list
                font_manager.fontManager.addfont(path)
        label.set(text=drawable(label.get_text()), parse_math=False, fontfamily=families)


@cache
def _font_for(letter: str) -> str | None:
    if unicodedata.category(letter) in ("Cc", "Cs", "Co", "Cn"):  # no font would help
        return None
    if _has(DEFAULT, letter):
        return DEFAULT
    font = next((path for path in _installed() if _has(path, letter)), None)
    if font is None:
        name = unicodedata.name(letter, "unnamed").split()[0].partition("-")[0]
        _report_lacking("CJK" if name in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL") else name.title())
    return font


@cache
def _report_lacking(script: str) -> None:
    package = "fonts-noto-cjk" if script == "CJK" else "fonts-noto-core"
    warnings.warn(
        f"No installed font has the {script} characters of a name, so pictures show them as squares. "
        f"Install one that has, such as a Noto Sans (on Debian and Ubuntu: apt install {package})",
        stacklevel=1,
    )


@cache
def _installed() -> list[str]:
    """Upright sans-serif fonts first."""
    from matplotlib import font_manager

    def plainness(path: str) -> tuple[bool, bool, str]:
        styled = any(word in path.lower() for word in ("bold", "italic", "oblique", "light", "thin"))
        return styled, "sans" not in path.lower(), path

    return sorted(font_manager.findSystemFonts(), key=plainness)


def _has(path: str, letter: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # somebody else's broken font is no reason to fail
        return False
    return font.scalable and font.get_char_index(ord(letter)) != 0

"""Tables for the screen and for Markdown."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate


def table(titles: Sequence[str], rows: Iterable[Sequence[object]], style: str = "plain") -> str:
    """The first column is set left and the others right. `style` is "plain", or "pipe" for Markdown.

    Cells are shown as they are given, so that a class called 007 stays 007.
    """
    cells = [[str(cell) for cell in row] for row in rows]
    aligned = ["left", *["right"] * (len(titles) - 1)] if cells else None
    return tabulate(cells, titles, style, disable_numparse=True, colalign=aligned)

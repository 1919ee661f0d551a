"""Markdown for reports and notebooks, in which a user's text stays text."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path


def code(text: str) -> str:
    """Shows `text` as it is."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " if len(fence) > 1 else ""
    return f"{fence}{gap}{' '.join(text.splitlines())}{gap}{fence}"


def cell(text: str) -> str:
    """The same, inside a table."""
    return code(text).replace("|", r"\|")


def listed(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def embedded(title: str, picture: Path) -> str:
    """A PNG file with its bytes, since a notebook cannot follow a link to just any folder."""
    return f"![{title}](data:image/png;base64,{base64.b64encode(picture.read_bytes()).decode()})"

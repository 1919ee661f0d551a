"""The lines of YOLO's label files. One with more than a box is a polygon, or a box with further columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from frcnn.data.formats.parsing import number, read_text
from frcnn.errors import InputError

_SLACK = 0.02  # of the image's size


class Line(NamedTuple):
    """Boxes are (centre x, centre y, width, height), in fractions."""

    number: int
    class_id: int
    length: int  # how many values follow the class
    first_four: list[float]
    around_points: list[float] | None  # if it can be a polygon
    further: str | None  # what the other columns are, if the first four can be a box


def read_lines(path: Path) -> list[Line]:
    lines = []
    for position, text in enumerate(read_text(path).splitlines(), 1):
        where, cells = f"{path}, line {position}", text.split()
        if not cells:
            continue
        id_, *values = (number(cell, f"{where}: a value") for cell in cells)
        if id_ < 0 or id_ != int(id_):
            raise InputError(f"{where}: the class is {cells[0]}, but not a count from 0")
        if len(values) < 4:
            raise _wrong_length(where, len(values))
        if max(map(abs, values[:4])) > 2:
            raise InputError(f"{where}: '{text.strip():.80}' looks like pixels, not fractions from 0 to 1")
        lines.append(Line(position, int(id_), len(values), values[:4], _around(values), _further(values)))
    return lines


def boxes_of(
    files: Sequence[tuple[Path | None, Sequence[Line]]], has_keypoints: bool
) -> list[list[list[float]]]:
    """The box of each line. A line alone can often be read either way, so all of a split decide together."""
    long = [(path, line) for path, lines in files for line in lines if line.length > 4]
    kinds = [line.further for _, line in long]
    is_table = len({line.length for _, line in long}) == 1 and kinds.count(None) < 0.5 * len(kinds)
    if has_keypoints or (is_table and kinds.count("keypoints with their visibility") >= 0.9 * len(kinds)):
        return [[line.first_four for line in lines] for _, lines in files]
    if is_table:
        path, line = next((path, line) for path, line in long if line.further)
        raise InputError(
            f"{path}, line {line.number}: has {line.length + 1} values, which look "
            f"like a box and then {line.further}, and not like a polygon. For keypoints, give kpt_shape in "
            "data.yaml. Otherwise remove the further columns"
        )
    for path, line in long:
        if line.around_points is None:
            raise _wrong_length(f"{path}, line {line.number}", line.length)
    return [[line.around_points or line.first_four for line in lines] for _, lines in files]


def _wrong_length(where: str, length: int) -> InputError:
    return InputError(
        f"{where}: has {length + 1} values. Expected a class and then a box's centre x, centre y, "
        "width and height, or a polygon's points, as fractions from 0 to 1"
    )


def _around(values: list[float]) -> list[float] | None:
    if len(values) == 4 or len(values) % 2 or max(map(abs, values)) >= 2:
        return None
    xs, ys = values[::2], values[1::2]
    return [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]


def _further(values: list[float]) -> str | None:
    (x, y, width, height), rest = values[:4], values[4:]
    if not rest or max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) > 0.5 + _SLACK:
        return None
    if len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2}:
        return "keypoints with their visibility"
    if len(rest) == 1 or (len(rest) == 2 and any(value.is_integer() for value in rest)):
        return "a confidence or a track"
    if len(rest) % 2:
        return "keypoints"
    # An oriented box's diagonals share their middle.
    if len(rest) == 4 and max(abs(x + rest[0] - width - rest[2]), abs(y + rest[1] - height - rest[3])) < 1e-3:
        return None
    # A keypoint at (0, 0) is one that was not seen.
    points = [point for point in zip(rest[::2], rest[1::2], strict=True) if max(point) > 0]
    inside = all(abs(a - x) <= width / 2 + _SLACK and abs(b - y) <= height / 2 + _SLACK for a, b in points)
    return "keypoints" if inside else None

"""CSV with a row for each box, as Roboflow, VoTT, DeepForest, makesense.ai and spreadsheets write it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from frcnn.data.annotations import ImageRecord, class_name
from frcnn.data.files import abridged
from frcnn.data.formats.draft import Draft, Shape, Source, from_corners, from_shapes
from frcnn.data.formats.parsing import MAX_TABLE_BYTES, head, number, read_text, stated_size
from frcnn.data.images import dimensions
from frcnn.data.split_names import canonical, is_usual
from frcnn.errors import InputError

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_REQUIRED = ("filename", "class", *_EDGES)
_SIDES = ("x", "y", "box width", "box height")  # makesense.ai's, which stand in for the edges
# Each column's spellings, without case or punctuation. Of several in one header, the first here counts.
_SPELLINGS = {
    "filename": "filename file imagename imagepath filepath imgpath imgname imagefile image img path imageid",
    "class": "class label classname labelname category categoryname species name classid categoryid",
    "xmin": "xmin x1 left xtl bboxxmin",
    "ymin": "ymin y1 top ytl bboxymin",
    "xmax": "xmax x2 right xbr bboxxmax",
    "ymax": "ymax y2 bottom ybr bboxymax",
    "x": "bboxx",
    "y": "bboxy",
    "box width": "bboxwidth",
    "box height": "bboxheight",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "split": "split subset set",
    "crowd": "iscrowd isgroupof",
    "third corner": "x3",
    "rotation": "rotation angle theta",
}
_DELIMITERS = ",;\t|"
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,\s]\d{3}")
_SURELY_GROUPED = re.compile(r"\d{1,3}(\s\d{3}([.,]\d+)?|,\d{3}\.\d+|\.\d{3},\d+)")


def recognises(path: Path) -> bool:
    words = set(re.findall(rb"[a-z\d]+", re.sub(rb"[ _-]", b"", head(path).lower())))
    named = {column for column, spellings in _SPELLINGS.items() if words & set(spellings.encode().split())}
    return named >= {"xmin", "ymin"} or named >= set(_SIDES)


def subsets(path: Path) -> list[str]:
    """The splits that a column names. A file without one has none."""
    if not re.search(rb"(?i)split|set", head(path)):
        return []
    text = read_text(path, MAX_TABLE_BYTES)
    stated = _splits_of_images(text, _delimiter(text, path), path)
    names = dict.fromkeys(stated.values())
    if not any(map(is_usual, names)):
        return []
    if "" in names:
        blank = [image for image, split in stated.items() if not split]
        raise InputError(f"{path}: the column of splits is blank for {abridged(blank, 3)}. Fill it in")
    return list(names)


def _splits_of_images(text: str, delimiter: str, path: Path) -> dict[str, str]:
    """Any row of an image may state its split."""
    splits: dict[str, str] = {}
    for line, row in _rows(text, delimiter, path):
        image, split = row["filename"], canonical(row.get("split", ""))
        if split and splits.get(image) not in (None, "", split) and is_usual(split):
            raise InputError(f"{path}, line {line}: {image} is in {split} here, and in {splits[image]} above")
        splits[image] = splits.get(image) or split
    return splits


def read(source: Source) -> Draft:
    path = source.annotations
    images: dict[str, ImageRecord] = {}
    shapes: dict[str, list[Shape]] = {}
    text = read_text(path, MAX_TABLE_BYTES)
    delimiter = _delimiter(text, path)
    splits = {} if source.part is None else _splits_of_images(text, delimiter, path)
    for line, row in _rows(text, delimiter, path):
        where, name = f"{path}, line {line}", row["filename"]
        if source.part is not None and splits[name] != source.part:
            continue
        if not name:
            raise InputError(f"{where}: filename is missing")
        size = stated_size(*(_side(row.get(side, ""), f"{where}: {side}") for side in ("height", "width")))
        first = images.setdefault(name, ImageRecord(name, name, size))
        if size and first.size and size != first.size:
            raise InputError(
                f"{where}: {name} is {dimensions(size)} here and {dimensions(first.size)} above. "
                "The columns width and height are the image's, not the box's"
            )
        on_image = shapes.setdefault(name, [])
        numbers = _EDGES if row.keys() >= set(_EDGES) else _SIDES
        if not any(row[column] for column in ("class", *numbers)):  # an image without objects
            continue
        if not class_name(row["class"]):
            raise InputError(f"{where}: class is missing")
        longest = max(size or (1 << 16,))
        box = [_coordinate(row[edge], delimiter, longest, f"{where}: {edge}") for edge in numbers]
        if numbers == _SIDES:
            box[2:] = box[0] + box[2], box[1] + box[3]
        if re.fullmatch(r"[-+]?[\d.,]*[1-9][\d.,e-]*", row.get("rotation", "")):
            raise InputError(f"{where}: the box has a rotation, whose unit and centre are not known")
        if any(box):  # DeepForest marks an image without objects by a box of zeros
            crowd = row.get("crowd", "").lower() in ("1", "1.0", "true")
            on_image.append(Shape(class_name(row["class"]), box, line, crowd=crowd))
    if not images:
        raise InputError(f"{path}: there are no rows under the header")
    annotations = from_shapes(
        path, list(images.values()), list(shapes.values()), {}, lambda _, line: f"line {line} of {path.name}"
    )
    # Unless it is alone, the other images may be another split's.
    alone = len(list(path.parent.glob("*.csv"))) == 1 and source.part is None
    return Draft(annotations, from_corners, unlabelled="images without a row" if alone else None)


def _columns(cells: list[str]) -> list[str]:
    names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    meanings = {}
    for column, spellings in _SPELLINGS.items():
        meanings[next((name for name in spellings.split() if name in names), None)] = column
    return [meanings.get(name, "") for name in names]


def _is_header(cells: list[str]) -> bool:
    columns = set(_columns(cells))
    return columns >= {"filename", "class"} and (columns >= set(_EDGES) or columns >= set(_SIDES))


def _delimiter(text: str, path: Path) -> str:
    """The one that splits the header, which may lie under a title, into the columns that are needed."""
    for line in text[: 1 << 14].splitlines():
        for delimiter in _DELIMITERS:
            if _is_header(line.split(delimiter)):
                return delimiter
    first = text[: 1 << 14].strip().partition("\n")[0].strip()
    raise InputError(
        f"{path}: found no header with the columns {', '.join(_REQUIRED)}. Its first line is {first!r:.160}"
    )


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row under the header that is not blank, with its line."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    columns: list[str] = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            # A header can come again, where files were joined.
            if not any(map(str.isdecimal, cells)) and _is_header(cells):
                columns = _columns(cells)
                if "third corner" in columns:
                    raise InputError(f"{path}: has four corners for a box. Give its {', '.join(_EDGES)}")
                if twice := [name for name in (*_REQUIRED, *_SIDES) if columns.count(name) > 1]:
                    raise InputError(f"{path}, line {reader.line_num}: two columns are called {twice[0]}")
            elif columns and any(cells):
                if any(cells[len(columns) :]):
                    raise InputError(
                        f"{path}, line {reader.line_num}: has more cells than the header. "
                        f"Put a value that holds '{delimiter}' in quotes"
                    )
                yield reader.line_num, dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: not valid CSV: {error}") from None


def _side(text: str, what: str) -> float:
    """An image's width or height, which is whole, so that 1,920 and 1.920 have one meaning."""
    if _GROUPED.fullmatch(text) and not re.fullmatch(r"\d{2,}[.,]000", text):
        return float(re.sub(r"\D", "", text))
    return number(text.replace(",", ".") or "0", what)


def _coordinate(text: str, delimiter: str, longest: int, what: str) -> float:
    """A number with a decimal point or comma. Where the mark might group thousands, it is not guessed at."""
    if _SURELY_GROUPED.fullmatch(text):
        text = re.sub(r"\s|[.,](?=.*[.,])", "", text)
    # A spreadsheet that groups with a point cannot separate cells with a comma.
    may_group = _GROUPED.fullmatch(text) and ("." not in text or delimiter == ";")
    if may_group and int(re.sub(r"\D", "", text)) <= longest:
        raise InputError(
            f"{what} is '{text}', which could be thousands or decimals. "
            "Save the numbers with no thousands separator, and not with three decimals"
        )
    return number(text.replace(",", ".") if text.count(",") == 1 and "." not in text else text, what)

"""From a file to text, JSON or XML, with errors that name the file and the place."""

import gc
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from lxml import etree
from pydantic import TypeAdapter, ValidationError

from frcnn.data.files import MAX_FILE_BYTES, read_bytes, within_memory
from frcnn.data.formats.other_kinds import refuse_other_kinds
from frcnn.errors import InputError

MAX_JSON_BYTES = 8 << 30  # COCO's train2017 is under 0.5 GiB
MAX_TABLE_BYTES = 1 << 30  # of a CSV, CVAT or Label Studio file; a million boxes take about 0.15 GiB

Record = TypeVar("Record")


def head(path: Path, length: int = 1 << 14) -> bytes:
    """The start of a file, to tell its format by. NULs are dropped, so that words show in UTF-16 too."""
    try:
        with path.open("rb") as file:
            return file.read(length).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    except OSError:
        return b""


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit, may_be_empty=True).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error}). Save it as UTF-8") from None


def read_xml(path: Path, limit: int = MAX_FILE_BYTES) -> etree._Element:
    """The root of an XML file, read in the encoding that it declares."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(read_bytes(path, limit), parser)
    except etree.XMLSyntaxError as error:
        if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
            raise MemoryError from None
        raise InputError(f"{path}: not valid XML: {error.msg}") from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and (declarations.entities() or list(root.iter(etree.Entity))):
        raise InputError(f"{path}: uses XML entities, which are never expanded; write them out")
    return root


def number(text: str | None, what: str) -> float:
    """A finite number, or an error that begins with `what`."""
    text = (text or "").strip()
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{what} is " + (f"'{text:.80}', not a number" if text else "missing"))
    return value


def stated_size(height: float | None, width: float | None) -> tuple[int, int] | None:
    """An image's size, or None where a tool wrote nothing or 0."""
    size = round(height or 0), round(width or 0)
    return size if min(size) > 0 else None


@contextmanager
def _uncollected() -> Iterator[None]:
    """Parsed JSON has no cycles, yet the collector would walk its millions of lists again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_uncollected()
def read_json(path: Path, schema: TypeAdapter[Record], expected: str, limit: int = MAX_JSON_BYTES) -> Record:
    """A JSON file that fits `schema`, or an error that names the first record that does not."""
    refuse_other_kinds(path)
    contents = read_bytes(path, limit)
    try:
        with within_memory(path):
            parsed = json.loads(contents, object_hook=_without_mask)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON in UTF-8: {error}") from None
    del contents  # half a gigabyte for COCO, and validation makes a copy of its own
    try:
        return schema.validate_python(parsed)
    except ValidationError as error:
        first = error.errors()[0]
    # The rest of pydantic's location names the members of a union.
    steps = [step for step in first["loc"] if step not in ("int", "str")]
    if not steps or (first["type"] == "missing" and len(steps) == 1):
        raise InputError(f"{path}: expected {expected}, and found {_outline(parsed)}")
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    if first["type"] == "missing":
        raise InputError(f"{path}: {where} is missing")
    raise InputError(f"{path}: {where} is {first['input']!r:.80}: {first['msg']}")


def _outline(parsed: Any) -> str:
    if isinstance(parsed, dict):
        return f"an object with {', '.join(map(repr, list(parsed)[:6])) or 'no keys':.200}"
    if isinstance(parsed, list) and parsed and isinstance(parsed[0], dict):
        return f"a list that begins with {_outline(parsed[0])}"
    return "a list" if isinstance(parsed, list) else "a single value"


def _without_mask(record: dict[str, Any]) -> dict[str, Any]:
    # Masks are most of a COCO file. Each is dropped as it is parsed, so they are never all in memory.
    record.pop("segmentation", None)
    return record

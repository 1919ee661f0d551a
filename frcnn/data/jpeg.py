"""Telling a JPEG that lacks only its end marker, as some cameras write it, from one that was cut short."""

import re
from collections.abc import Callable

import numpy as np

_START, _END = b"\xff\xd8", b"\xff\xd9"
_PROGRESSIVE_FRAME = re.compile(rb"\xff\xc2\x00.\x08....([\x01-\x04])", re.DOTALL)
_SCAN = re.compile(rb"\xff\xda\x00.([\x01-\x04])", re.DOTALL)


def decode_unended(contents: bytes, decode: Callable[[bytes], np.ndarray | None]) -> np.ndarray | None:
    """The pixels, if the file is a JPEG and holds them all.

    A decoder reads a little ahead, so it needs something after the data. It is given two different
    continuations: if the pixels are the same, none of them came from there.
    """
    if not contents.startswith(_START):
        return None
    # A progressive file decodes only with the marker. Given one, any other would have its rest filled in.
    end = _END if _has_every_scan(contents) else b""
    first, second = (decode(contents + filler * 16 + end) for filler in (b"\x00", b"\xaa"))
    return first if first is not None and second is not None and np.array_equal(first, second) else None


def _has_every_scan(contents: bytes) -> bool:
    """Whether a progressive JPEG's scans reach the last bit of all 64 coefficients of each component."""
    frames = list(_PROGRESSIVE_FRAME.finditer(contents))  # an earlier one is a thumbnail's
    if not frames:
        return False
    finished = 0
    for scan in _SCAN.finditer(contents, frames[-1].end()):
        components = ord(scan[1])
        # First and last coefficient; high and low bit.
        selection = contents[scan.end() + 2 * components :][:3]
        if len(selection) == 3 and selection[2] & 0x0F == 0:
            finished += components * (selection[1] - selection[0] + 1)
    return finished == 64 * ord(frames[-1][1])

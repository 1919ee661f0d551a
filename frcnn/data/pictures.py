"""Which images are versions of one picture, in linear time.

Two are if they have the same bytes, if Roboflow made both from one upload, or if they look nearly the same
and have their boxes in the same places. The boxes tell apart the scenes before a fixed camera.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from tqdm import tqdm

from frcnn.data.examples import DECODE_LIMIT
from frcnn.data.files import sample_digest
from frcnn.data.looks import BITS, SIDE, layout_of, look_of
from frcnn.data.records import Example, Identity
from frcnn.disk.files import file_digest
from frcnn.machine.hardware import cores

# Zeros stand for "not known".
PICTURE = np.dtype(
    [
        ("content", "<u8"),
        ("upload", "<u8"),  # a hash of the name that Roboflow's copies share
        ("look", np.uint8, BITS // 8),
        ("layout", np.uint8, SIDE * SIDE // 8),
    ]
)
Pictures = NDArray[np.void]  # (N,) of PICTURE
NO_PICTURES = np.zeros(0, PICTURE)

MOST_OTHER_BITS = 0.14  # of two looks: an angle of 25 degrees, or a cosine of 0.9
LEAST_LAYOUT_IOU = 0.5
BLOCK = 2048  # images that are compared with one another, each with each
_ORDERS = 8  # in which more than a block of them are sorted by their looks
_PROBES = 100  # pairs of neighbours, by which a large split is tested for frames of a video

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]{32}\.\w+")
_LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif")


def identified(examples: Sequence[Example]) -> list[Example]:
    """The examples, each file with its identity, but for the look."""
    found = []
    for example in examples:
        if example.identity is None and isinstance(example.source, Path):
            sample = sample_digest(example.source)
            example = replace(example, identity=Identity(sample, _content(example.source, sample)))
        found.append(example)
    return found


def _content(path: Path, sample: bytes) -> bytes:
    """Reading all of every file would take longer than the rest of loading."""
    suffix = path.suffix.lower()
    if suffix in _LOSSY:  # two that share their length and 4 KiB of code are one picture
        return sample
    if suffix != ".png":
        return file_digest(path)
    with path.open("rb", buffering=0) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 32, 0))  # it ends in a checksum of its pixels
        return hashlib.sha256(sample + file.read()).digest()


def with_looks(examples: Sequence[Example]) -> list[Example]:
    """As `identified`, with the looks, for which each image is decoded."""

    def looked_at(example: Example) -> Example:
        if example.identity is None or example.identity.look:
            return example
        return replace(example, identity=example.identity._replace(look=look_of(example)))

    with ThreadPoolExecutor(min(cores(), 8)) as pool:
        found = pool.map(looked_at, identified(examples))
        return list(tqdm(found, "Comparing", len(examples), leave=False, disable=None, delay=2))


def needs_looks(examples: Sequence[Example]) -> bool:
    """A large split is worth decoding only if a sample of it holds near-identical images."""
    if len(examples) <= DECODE_LIMIT:
        return True
    ordered = in_order_of_name(examples)
    starts = np.linspace(0, len(ordered) - 2, _PROBES).astype(int)
    sample = pictures_of(with_looks([examples[ordered[start + k]] for start in starts for k in (0, 1)]))
    return bool(np.triu(_alike(sample) & (sample["content"][:, None] != sample["content"])).sum() >= 2)


def in_order_of_name(examples: Sequence[Example]) -> list[int]:
    """With frame9 before frame10."""
    names = [str(example.source) for example in examples]
    return sorted(range(len(names)), key=lambda row: (len(names[row]), names[row]))


def pictures_of(examples: Sequence[Example], bytes_only: bool = False) -> Pictures:
    """Of examples that have been identified. Generated scenes match nothing."""
    pictures = np.zeros(len(examples), PICTURE)
    contents = (example.identity.content[:8] if example.identity else bytes(8) for example in examples)
    pictures["content"] = np.frombuffer(b"".join(contents), "<u8")
    for row, example in enumerate(() if bytes_only else examples):
        if copy := _ROBOFLOW.fullmatch(example.name):
            pictures["upload"][row] = int.from_bytes(hashlib.sha256(os.fsencode(copy[1])).digest()[:8])
        if example.identity and example.identity.look:
            pictures["look"][row] = np.frombuffer(example.identity.look, np.uint8)
            pictures["layout"][row] = layout_of(example)
    return pictures


def groups_of(pictures: Pictures) -> NDArray[np.int32]:
    """A number for each, which all that a chain of versions connects share."""
    links = []
    for field in ("content", "upload"):
        rows = np.flatnonzero(pictures[field])
        _, first, which = np.unique(pictures[field][rows], return_index=True, return_inverse=True)
        links.append((rows, rows[first[which]]))
    for rows in _blocks(pictures):
        _, local = connected_components(_alike(pictures[rows]), directed=False)
        links.append((rows, rows[np.unique(local, return_index=True)[1][local]]))
    starts, ends = (np.concatenate(side) for side in zip(*links, strict=True))
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), (len(pictures), len(pictures)))
    return connected_components(graph, directed=False)[1]


def has_version_in(pictures: Pictures, others: Pictures) -> NDArray[np.bool_]:
    """For each of `pictures`."""
    found = np.zeros(len(pictures), bool)
    for field in ("content", "upload"):
        found |= np.isin(pictures[field], others[field]) & (pictures[field] != 0)
    both = np.concatenate([pictures, others])
    for rows in _blocks(both):
        mine = rows < len(pictures)
        found[rows[mine]] |= _alike(both[rows[mine]], both[rows[~mine]]).any(axis=1)
    return found


def _blocks(pictures: Pictures) -> Iterator[NDArray[np.intp]]:
    """Rows to compare. Sorted by some of its bits, a look tends to fall near those that are like it."""
    rows = np.flatnonzero(pictures["look"].any(axis=1))
    if len(rows) <= 2 * BLOCK:
        yield rows
        return
    keys = np.ascontiguousarray(pictures["look"][rows]).view(">u8")
    for order in (rows, *(rows[np.argsort(key, kind="stable")] for key in keys.T[:_ORDERS])):
        for start in range(0, len(order), BLOCK):
            yield order[max(start - 64, 0) : start + BLOCK]


def _alike(first: Pictures, second: Pictures | None = None) -> NDArray[np.bool_]:
    """(first, second), by look and layout."""
    second = first if second is None else second
    common, total = _common_bits(first["look"], second["look"])
    alike = total - 2 * common <= MOST_OTHER_BITS * BITS
    common, total = _common_bits(first["layout"], second["layout"])
    known = np.logical_and.outer(first["look"].any(axis=1), second["look"].any(axis=1))
    return alike & known & (common >= LEAST_LAYOUT_IOU * (total - common))


def _common_bits(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of rows, how many bits are set in both, and the sum of their own counts."""
    left, right = (np.unpackbits(rows, axis=1).astype(np.float32) for rows in (first, second))
    return left @ right.T, left.sum(axis=1)[:, None] + right.sum(axis=1)

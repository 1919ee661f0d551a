"""`proposals.source` as a COCO results file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, NotRequired

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter
from typing_extensions import TypedDict

from frcnn.data.annotations import Id, corners, wrong_convention
from frcnn.data.files import abridged
from frcnn.data.formats.coco import Bbox, IdIndex
from frcnn.data.formats.parsing import read_json
from frcnn.data.records import Example, Image, Split
from frcnn.errors import InputError
from frcnn.evaluation.named import FileNames


class _Proposal(TypedDict):
    image_id: Id
    bbox: Bbox
    score: NotRequired[FiniteFloat]
    file_name: NotRequired[str]


class ProposalFile:
    """Proposals from a file.

    Images are found by `file_name` if every row has one, and otherwise by `image_id`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        schema: TypeAdapter[list[_Proposal]] = TypeAdapter(Annotated[list[_Proposal], Field(fail_fast=True)])
        rows = read_json(path, schema, "COCO results, a list of objects with image_id, bbox and score")
        self.by_name = bool(rows) and all("file_name" in row for row in rows)
        by_image: dict[Any, list[int]] = defaultdict(list)
        for number, row in enumerate(rows):
            by_image[row["file_name"] if self.by_name else str(row["image_id"])].append(number)
        bbox = np.reshape([row["bbox"] for row in rows], (-1, 4))
        logits = _as_logits(np.array([row.get("score", 0.5) for row in rows]))
        self._of_images = [(bbox[numbers], logits[numbers]) for numbers in by_image.values()]
        self._names = FileNames(by_image)
        self._folders = [_folder(name) for name in by_image]
        self._ids = IdIndex((id_, position) for position, id_ in enumerate(by_image))

    def check(self, splits: Sequence[Split]) -> None:
        """Refuse, before any work, a file that lacks one of these images or cannot tell two of them apart."""
        examples = [example for split in splits for example in split.examples]
        positions = [self._position(example) for example in examples]
        if lacking := [
            example.name for example, found in zip(examples, positions, strict=True) if found is None
        ]:
            raise InputError(
                f"proposals.source {self._path} has no proposals for {len(lacking):,} of {len(examples):,} "
                f"images: {abridged(lacking)}"
            )
        owners: dict[int | None, Example] = {}
        for example, position in zip(examples, positions, strict=True):
            if (other := owners.setdefault(position, example)) is not example:
                raise InputError(
                    f"proposals.source {self._path} cannot tell {other.name} from {example.name}, in another "
                    "split. Give each proposal a file_name, with its folder"
                )
        bbox = [self._of_images[position][0] for position in positions if position is not None]
        sizes = np.repeat([example.size for example in examples], list(map(len, bbox)), axis=0)
        if problem := wrong_convention(np.concatenate(bbox), sizes):
            raise InputError(f"proposals.source {self._path}: the boxes look like {problem}")
        every = np.concatenate(bbox)
        if negative := (every[:, 2:] < 0).any(axis=1).sum():
            raise InputError(f"proposals.source {self._path} has {negative:,} boxes of negative size")
        if (usable := sum(len(self.of_example(example)) for example in examples)) < len(every) / 2:
            raise InputError(
                f"proposals.source {self._path}: only {usable:,} of {len(every):,} boxes have any area "
                "inside their images. Were they made for images of another size?"
            )

    def of_example(self, example: Example) -> np.ndarray:
        return self._rows(self._position(example), example.name, example.size)

    def of_image(self, image: Image, path: str | None) -> np.ndarray:
        position = self._named(path) if path and self.by_name else None
        return self._rows(position, path or "an image that is not a file", image.shape[:2])

    def _position(self, example: Example) -> int | None:
        if self.by_name:
            return self._named(str(example.source) if isinstance(example.source, Path) else example.name)
        return self._ids.find(example.id)

    def _named(self, path: str) -> int | None:
        folders = ("", _folder(path))
        found = [row for row in self._names.matches(path) if self._folders[row] in folders or not folders[1]]
        if len(found) > 1:
            raise InputError(f"proposals.source {self._path} has {len(found)} images that {path} could be")
        return found[0] if found else None

    def _rows(self, position: int | None, name: str, size: tuple[int, ...]) -> np.ndarray:
        """(N, 5): the boxes that lie in the image, and their logits, best first."""
        if position is None:
            raise InputError(f"proposals.source {self._path} has no proposals for {name}")
        bbox, logits = self._of_images[position]
        boxes = np.clip(corners(bbox), 0, size[::-1] * 2)
        rows = np.column_stack([boxes, logits]).astype(np.float32)[np.argsort(-logits, kind="stable")]
        return rows[(rows[:, 2:4] > rows[:, :2]).all(axis=1)]


def _folder(path: str) -> str:
    return PureWindowsPath(path).parent.name  # which reads both kinds of slash


def _as_logits(scores: np.ndarray) -> np.ndarray:
    """Scores from 0 to 1 are probabilities, and any others are logits already."""
    if ((scores < 0) | (scores > 1)).any():
        return scores
    scores = scores.clip(1e-30, 1 - 1e-15)
    return np.log(scores / (1 - scores))

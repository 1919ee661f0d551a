""".npz files of named arrays, whose zip checksums reveal damage."""

import hashlib
import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from frcnn.disk.files import replacing
from frcnn.errors import InputError

Arrays = dict[str, np.ndarray]


def write_arrays(path: Path, **groups: Arrays) -> None:
    """Save each group's arrays under the keys "group/name"."""
    flat = {f"{group}/{name}": value for group, arrays in groups.items() for name, value in arrays.items()}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **flat)


def read_arrays(path: Path, *groups: str) -> list[Arrays]:
    """Any damage to the arrays of these groups, or to the list of arrays, raises InputError."""
    found: dict[str, Arrays] = {group: {} for group in groups}
    try:
        with zipfile.ZipFile(path) as archive:
            _check_listing(archive)
            for member in archive.infolist():
                group, _, name = member.filename.removesuffix(".npy").partition("/")
                # Opening compares the name in the list with the one beside the data.
                with archive.open(member) as file:
                    if group in found:
                        # Read to its end, where the checksum is tested, before the header is believed.
                        found[group][name] = np.load(io.BytesIO(file.read()), allow_pickle=False)
    # A flipped flag can claim a password, or a compression or a version that zipfile lacks.
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError) as error:
        raise InputError(f"{path} is damaged ({error})") from None
    return [found[group] for group in groups]


def _check_listing(archive: zipfile.ZipFile) -> None:
    """The list has no checksum, and an entry whose length has grown swallows those after it."""
    for member in archive.infolist():
        if member.comment or b"PK\x01\x02" in member.extra:
            raise zipfile.BadZipFile("its list of arrays is cut short")


def array_digest(*arrays: np.ndarray) -> str:
    """SHA-256 of their types, shapes and values."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()

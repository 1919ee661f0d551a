"""A flipped bit anywhere in a checkpoint is noticed, or changes nothing."""

import numpy as np
import pytest

from frcnn.disk.array_files import read_arrays, write_arrays
from frcnn.errors import InputError


@pytest.mark.parametrize("groups", [("weights",), ("weights", "optimizer")])
def test_each_flipped_bit_is_noticed_or_harmless(tmp_path, groups):
    random, path = np.random.default_rng(0), tmp_path / "step.npz"
    # The kernel is longer than zipfile reads ahead, so that its checksum can be left unreached.
    saved = {
        "weights": {"kernel": random.random((40, 64), np.float32), "bias": random.random(3, np.float32)},
        "optimizer": {"moment": random.random(3, np.float32), "steps": np.array(7)},
    }
    write_arrays(path, **saved)
    sound = path.read_bytes()
    start = sound.index(saved["weights"]["kernel"].tobytes())
    numbers = range(8 * start, 8 * (start + saved["weights"]["kernel"].nbytes))
    # Every bit of every header and of the list, and a sample of the kernel's numbers.
    bits = [*range(numbers.start), *range(numbers.stop, 8 * len(sound)), *random.choice(numbers, 50).tolist()]
    noticed = 0
    with path.open("r+b", buffering=0) as file:
        for byte, bit in (divmod(position, 8) for position in bits):
            file.seek(byte)
            file.write(bytes([sound[byte] ^ 1 << bit]))
            try:
                read = read_arrays(path, *groups)
            except InputError as error:
                assert "is damaged" in str(error)
                noticed += 1
            else:
                assert [contents(arrays) for arrays in read] == [contents(saved[group]) for group in groups]
            file.seek(byte)
            file.write(sound[byte : byte + 1])
    assert len(bits) / 3 < noticed < len(bits)


def contents(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}

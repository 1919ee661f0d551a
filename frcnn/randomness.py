"""Random streams that depend on what they are for, and never on what was drawn before."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """The generator for one purpose at one position, such as (step, image).

    Having no state to carry is what makes a resumed run exact and the arms of an ablation paired.
    """
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *position))
    )

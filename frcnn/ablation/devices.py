"""Sharing a machine's cores and GPUs between runs, without loading TensorFlow."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence

from frcnn.machine.hardware import THREAD_VARIABLES, cores


def least_busy(gpus: Sequence[str], in_use: Iterable[str], count: int) -> list[str]:
    """`in_use` names a GPU once for each run that has it."""
    runs_on = Counter(in_use)
    return sorted(gpus, key=runs_on.__getitem__)[:count]


def share_of_machine(jobs: int, gpus: Sequence[str]) -> dict[str, str]:
    """The environment variables of one of `jobs` runs. The user's own choice of threads stands."""
    threads = str(max(cores() // jobs, 1))
    variables = {name: os.environ.get(name, threads) for name in THREAD_VARIABLES}
    return variables | ({"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {})

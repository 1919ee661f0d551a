"""Sharing a machine's cores and GPUs between runs, without loading TensorFlow."""

import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile


def visible_gpus() -> list[str]:
    """By the names that CUDA_VISIBLE_DEVICES takes. A scheduler's or the user's own choice is kept to."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in chosen.split(","))
        return list(takewhile(lambda name: name and not name.startswith("-"), names))  # as CUDA reads it
    # UUIDs, because nvidia-smi and CUDA can number the GPUs differently.
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def least_busy(gpus: Sequence[str], in_use: Iterable[str], count: int) -> list[str]:
    """`in_use` names a GPU once for each run that has it."""
    runs_on = Counter(in_use)
    return sorted(gpus, key=runs_on.__getitem__)[:count]


def share_of_machine(jobs: int, gpus: Sequence[str]) -> dict[str, str]:
    """The environment variables of one of `jobs` runs. The user's own choice of threads stands."""
    threads = str(max((os.cpu_count() or 1) // jobs, 1))
    variables = {
        name: os.environ.get(name, threads) for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    }
    return variables | ({"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {})

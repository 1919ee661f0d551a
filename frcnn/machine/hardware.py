"""The cores and GPUs that this process was given, without loading TensorFlow."""

import math
import os
import platform
import subprocess
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

THREAD_VARIABLES = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_CPU_INFO = Path("/proc/cpuinfo")
_PROCESSOR_FIELDS = ("model name", "cpu family", "model", "CPU part")  # a virtual machine's name says little


def cores() -> int:
    """The fewest that its affinity, its container and Slurm allow. The machine may have far more."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    with suppress(OSError, ValueError):  # a quota of "max" is none
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        limits.append(math.ceil(quota / period))
    return max(min(limits), 1)


def visible_gpus() -> list[str]:
    """The GPUs, by the names that CUDA_VISIBLE_DEVICES takes.

    A scheduler's or the user's own choice is kept to.
    """
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in chosen.split(","))
        return list(takewhile(lambda name: name and not name.startswith("-"), names))  # as CUDA reads it
    return _of_each_gpu("uuid")  # because nvidia-smi and CUDA can number the GPUs differently


def machine_kind() -> str:
    """What decides a run's rounding and speed: the GPUs' model, or without any the processor's."""
    if visible_gpus() and (models := sorted(set(_of_each_gpu("name")))):
        return ", ".join(models)
    fields = _first_core()
    return " / ".join(fields[key] for key in _PROCESSOR_FIELDS if key in fields) or platform.machine()


def processor_flags() -> set[str]:
    """The instruction sets of an x86 processor, by Linux's names. Elsewhere there are none."""
    return set(_first_core().get("flags", "").split())


def _first_core() -> dict[str, str]:
    lines = _CPU_INFO.read_text().partition("\n\n")[0].splitlines() if _CPU_INFO.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def _of_each_gpu(field: str) -> list[str]:
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        said = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return said.strip().splitlines()

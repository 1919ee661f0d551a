"""From a back end's name to the code that runs it."""

import re
import warnings
from functools import cache
from typing import Protocol

from proposal import _reference
from proposal._cpu import INSTRUCTION_SETS, CpuBackend, instruction_sets
from proposal._cuda import CudaBackend, device_count
from proposal._library import UnusableBackendError
from proposal.boxes import Floats, Indices

_NAMES = re.compile(rf"auto|numpy|cpu(:({'|'.join(INSTRUCTION_SETS)}))?|cuda(:[0-9]+)?")


class Backend(Protocol):
    """Selection. Arrays are contiguous, and all but their finiteness has been checked."""

    def top_k(self, scores: Floats, k: int) -> Indices: ...

    def nms(
        self, boxes: Floats, scores: Floats, groups: Indices | None, threshold: float, limit: int
    ) -> Indices: ...


def require_backend_name(name: object) -> None:
    if not isinstance(name, str) or not _NAMES.fullmatch(name):
        forced = ", ".join(f"'cpu:{instruction_set}'" for instruction_set in INSTRUCTION_SETS)
        raise ValueError(
            f"backend must be 'auto', 'numpy', 'cpu', {forced}, 'cuda' or 'cuda:N', not {name!r}"
        )


@cache
def open_backend(name: str) -> Backend:
    """Raises ValueError for an unknown name, and RuntimeError for a back end that cannot run here."""
    require_backend_name(name)
    family, _, variant = name.partition(":")
    try:
        if family == "cpu":
            return CpuBackend(variant)
        if family == "cuda":
            return CudaBackend(int(variant or 0))
    except UnusableBackendError as error:
        raise UnusableBackendError(f"The {name!r} NMS back end is unusable: {error}.") from None
    return open_backend(fastest_backend()) if family == "auto" else _reference


@cache
def fastest_backend() -> str:
    """What "auto" means. Never "cuda": no measurement says yet that it is faster."""
    try:
        open_backend("cpu")
    except UnusableBackendError as error:
        # pip hides the output of a build, so this may be the first that the user hears of it.
        warnings.warn(f"{error} Using NumPy, which is far slower.", RuntimeWarning, stacklevel=2)
        return "numpy"
    return "cpu"


def why_unusable(name: str) -> str | None:
    try:
        open_backend(name)
    except UnusableBackendError as error:
        return str(error)
    return None


def describe_backends() -> dict[str, str]:
    """A line for "auto" and each back end: what it would use here, or why it cannot run.

    Examples:
        >>> proposal.describe_backends()["numpy"]
        'usable'
    """
    no_cpu, no_cuda = why_unusable("cpu"), why_unusable("cuda")
    return {
        "auto": "numpy, which is far slower than cpu" if no_cpu else "cpu",
        "numpy": "usable",
        "cpu": no_cpu or f"usable: {', '.join(reversed(instruction_sets()))} (the first is the default)",
        "cuda": no_cuda or f"usable on {device_count()} GPU(s); check it first with tools/check_gpu.py",
    }


def backends() -> list[str]:
    """The back ends that are usable here, out of "numpy", "cpu" and "cuda".

    Examples:
        >>> "numpy" in proposal.backends()
        True
    """
    return [name for name in ("numpy", "cpu", "cuda") if why_unusable(name) is None]

"""The C++ back end."""

import ctypes
from ctypes import c_int, c_int64, c_void_p
from functools import cache

import numpy as np

from proposal._checks import require_finite, require_proper
from proposal._library import (
    NOT_FINITE,
    HostArray,
    UnusableBackendError,
    address,
    load,
    nms_arguments,
    require_supported_count,
)
from proposal.boxes import Floats, Indices

# Slowest first, numbered as in csrc/proposal.h.
INSTRUCTION_SETS = ("portable", "avx2", "avx512")
_INT64 = np.dtype(np.int64)


@cache
def _library() -> ctypes.CDLL:
    library = load("cpu", "g++ or clang++")
    library.proposal_cpu_nms.argtypes = [c_int, *nms_arguments(HostArray)]
    library.proposal_cpu_nms_many.argtypes = [c_int, *nms_arguments(HostArray), c_int64]
    library.proposal_cpu_nms_many.restype = c_int64
    library.proposal_cpu_top_k.argtypes = [c_int, c_void_p, c_int64, c_int64, c_void_p]
    library.proposal_cpu_nms.restype = library.proposal_cpu_top_k.restype = c_int64
    return library


def instruction_sets() -> list[str]:
    """The instruction sets that this processor has, slowest first."""
    return [name for number, name in enumerate(INSTRUCTION_SETS) if _library().proposal_cpu_supports(number)]


class CpuBackend:
    """Selection with one instruction set: by default, the fastest here."""

    def __init__(self, instruction_set: str = "") -> None:
        usable = instruction_sets()
        if instruction_set and instruction_set not in usable:
            raise UnusableBackendError(f"this processor has only {' and '.join(usable)}. Use 'cpu'")
        self._number = INSTRUCTION_SETS.index(instruction_set or usable[-1])
        self._library = _library()

    def top_k(self, scores: Floats, k: int) -> Indices:
        require_supported_count(len(scores))
        best = np.empty(min(k, len(scores)), _INT64)
        count = self._library.proposal_cpu_top_k(
            self._number, address(scores), len(scores), len(best), address(best)
        )
        if count < 0:
            _explain(count, scores)
        return best

    def nms(
        self, boxes: Floats, scores: Floats, groups: Indices | None, threshold: float, limit: int
    ) -> Indices:
        require_supported_count(len(scores))
        kept = np.empty(limit, _INT64)
        count = self._library.proposal_cpu_nms(
            self._number,
            address(boxes),
            address(scores),
            None if groups is None else address(groups),
            len(scores),
            threshold,
            limit,
            address(kept),
        )
        if count < 0:
            _explain(count, scores, boxes)
        return kept[:count]

    def nms_many(
        self, boxes: Floats, scores: Floats, groups: Indices | None, threshold: float, limit: int
    ) -> Indices:
        require_supported_count(len(boxes))
        kept = np.empty((len(scores), limit), _INT64)
        status = self._library.proposal_cpu_nms_many(
            self._number,
            address(boxes),
            address(scores),
            None if groups is None else address(groups),
            len(boxes),
            threshold,
            limit,
            address(kept),
            len(scores),
        )
        if status < 0:
            _explain(status, scores, boxes)
        return kept


def _explain(failure: int, scores: Floats, boxes: Floats | None = None) -> None:
    if failure == NOT_FINITE:
        if boxes is not None:
            require_proper(boxes)
        require_finite(scores=scores)
        raise ValueError("the input was changed by another thread during the call")
    raise MemoryError(f"no memory to select among {scores.shape[-1]} boxes")

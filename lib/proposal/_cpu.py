"""The C++ back end."""

import ctypes
from ctypes import c_float, c_int, c_int64, c_void_p
from functools import cache

import numpy as np

from proposal._boxes import Floats, Indices
from proposal._checks import require_finite
from proposal._library import NOT_FINITE, load


@cache
def library() -> ctypes.CDLL:
    cpu = load("cpu", "a C++17 compiler (g++ or clang++)")
    cpu.proposal_cpu_nms.argtypes = [c_int, c_void_p, c_void_p, c_void_p, c_int64, c_float, c_int64, c_void_p]
    cpu.proposal_cpu_nms.restype = c_int64
    return cpu


def nms(boxes: Floats, scores: Floats, groups: Indices | None, threshold: float, limit: int) -> Indices:
    kept = np.empty(limit, np.int64)
    group_address = None if groups is None else groups.ctypes.data
    count = library().proposal_cpu_nms(
        0, boxes.ctypes.data, scores.ctypes.data, group_address, len(boxes), threshold, limit, kept.ctypes.data
    )
    if count == NOT_FINITE:
        require_finite(boxes=boxes, scores=scores)
    if count < 0:
        raise MemoryError(f"no memory to suppress {len(boxes)} boxes")
    return kept[:count]

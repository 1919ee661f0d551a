"""The CUDA back end, for arrays in host memory."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_void_p
from functools import cache

import numpy as np

from proposal import _reference
from proposal._cpu import CpuBackend
from proposal._library import (
    NO_MEMORY,
    NOT_FINITE,
    UNSUPPORTED,
    HostArray,
    UnusableBackendError,
    address,
    load,
    nms_arguments,
    require_supported_count,
)
from proposal.boxes import Floats, Indices


@cache
def library() -> ctypes.CDLL:
    cuda = load("cuda", "the CUDA toolkit's nvcc")
    cuda.proposal_cuda_nms.argtypes = [c_int, *nms_arguments(HostArray)]
    cuda.proposal_cuda_nms_on_device.argtypes = [c_void_p, *nms_arguments(c_void_p)]
    cuda.proposal_cuda_wait.argtypes = [c_void_p, c_void_p]
    cuda.proposal_cuda_nms.restype = cuda.proposal_cuda_nms_on_device.restype = c_int64
    cuda.proposal_cuda_device_count.restype = cuda.proposal_cuda_wait.restype = c_int64
    cuda.proposal_cuda_require_code.restype = c_int64
    cuda.proposal_cuda_error.restype = c_char_p
    return cuda


def checked(result: int) -> int:
    """The count that the library returned, or its failure as an exception."""
    if result >= 0:
        return result
    if result == NO_MEMORY:
        raise MemoryError("no host memory for the CUDA back end")
    message = library().proposal_cuda_error().decode()
    raise ValueError(message) if result in (NOT_FINITE, UNSUPPORTED) else RuntimeError(message)


def device_count() -> int:
    count = library().proposal_cuda_device_count
    try:
        return checked(count())
    except RuntimeError as error:
        raise UnusableBackendError(f"{error}. It needs an NVIDIA GPU, with a driver as new as nvcc") from None


class CudaBackend:
    """NMS on one GPU. Top-k stays on the CPU, to save copying every logit."""

    def __init__(self, device: int) -> None:
        count = device_count()
        if device >= count:
            raise UnusableBackendError(f"there is no GPU {device} among the {count} that CUDA sees")
        try:
            checked(library().proposal_cuda_require_code(device))
        except RuntimeError as error:
            raise UnusableBackendError(
                f"{error}. For a P100 or a V100, install with CUDA 12's nvcc"
            ) from None
        self._device = device

    def top_k(self, scores: Floats, k: int) -> Indices:
        try:
            return CpuBackend().top_k(scores, k)
        except UnusableBackendError:
            return _reference.top_k(scores, k)

    def nms(
        self, boxes: Floats, scores: Floats, groups: Indices | None, threshold: float, limit: int
    ) -> Indices:
        require_supported_count(len(scores))
        kept = np.empty(limit, np.int64)
        count = library().proposal_cuda_nms(
            self._device,
            address(boxes),
            address(scores),
            None if groups is None else address(groups),
            len(scores),
            threshold,
            limit,
            address(kept),
        )
        return kept[: checked(count)]

// The driver's part of the shim.
#pragma once

#include "cuda_runtime.h"

enum CUresult { CUDA_SUCCESS, CUDA_ERROR_UNKNOWN = 999 };
enum CUpointer_attribute {
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
  CU_POINTER_ATTRIBUTE_IS_MANAGED,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
};
enum { CU_MEMORYTYPE_DEVICE = 2 };
using CUcontext = intptr_t;  // its device plus one, or 0 for none

template <class Body>
CUresult driver_call(Body body) {
  return shim::call(body) == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

static CUresult cuInit(unsigned) {
  return driver_call([] { return true; });
}
static CUresult cuCtxGetCurrent(CUcontext* context) {
  return driver_call([&] { return *context = shim::device + 1, true; });
}
static CUresult cuCtxSetCurrent(CUcontext context) {
  return driver_call([&] { return shim::device = context - 1, true; });
}
static CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* questions, void** answers, uintptr_t array) {
  return driver_call([&] {
    const int device = shim::device_holding(reinterpret_cast<const void*>(array), 1);
    const int known[] = {device < 0 ? 0 : CU_MEMORYTYPE_DEVICE, 0, device};
    for (unsigned i = 0; i < count; ++i) *static_cast<int*>(answers[i]) = known[questions[i]];
    return true;
  });
}

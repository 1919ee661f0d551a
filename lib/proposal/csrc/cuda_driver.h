// The few calls for which CUDA's runtime would not do, since it makes a context on the current device first. A context
// takes hundreds of megabytes, and a thread's current device is GPU 0 until it chooses one.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

// Looked up when first needed, so that the library loads on a machine without a driver.
struct Driver {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);

  template <class Function>
  Function* find(const char* name) const {
    return library ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }

#define DRIVER_FUNCTION(name) decltype(::name)* const name = find<decltype(::name)>(#name)
  DRIVER_FUNCTION(cuInit);
  DRIVER_FUNCTION(cuCtxGetCurrent);
  DRIVER_FUNCTION(cuCtxSetCurrent);
  DRIVER_FUNCTION(cuPointerGetAttributes);
#undef DRIVER_FUNCTION
};

// Hands out the shim's driver, where the real one would be loaded.
#pragma once

#include <string>

#include "cuda.h"

#define RTLD_NOW 0
#define dlopen(name, mode) &shim_controls
#define dlsym(library, name) shim_symbol(name)

static void* shim_symbol(const std::string& name) {
#define SYMBOL(function) {#function, reinterpret_cast<void*>(function)}
  const std::map<std::string, void*> symbols = {SYMBOL(cuInit), SYMBOL(cuCtxGetCurrent), SYMBOL(cuCtxSetCurrent),
                                                SYMBOL(cuPointerGetAttributes)};
  return symbols.at(name);
}

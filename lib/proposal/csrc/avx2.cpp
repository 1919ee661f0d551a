// The kernel for AVX2: blocks of 256 boxes.
#if defined(__x86_64__)
#include <immintrin.h>

#include "kernel.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,bmi,bmi2"))), apply_to = function)
#else
#pragma GCC target("avx2,bmi,bmi2")
#endif

namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Set = uint8_t __attribute__((vector_size(32)));

inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline uint32_t true_lanes(Ints mask) { return _mm256_movemask_ps(__m256(mask)); }
inline uint32_t occupied_rows(Set set) { return ~_mm256_movemask_epi8(__m256i(set == 0)); }

#include "greedy.h"

}  // namespace

#if defined(__clang__)
#pragma clang attribute pop
#endif

const Kernel kAvx2 = {all_finite, nms};
#endif

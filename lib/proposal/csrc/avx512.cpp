// The kernel for AVX-512: blocks of 512 boxes. Only the sets are 512 bits wide: a row seldom holds more than
// one suspect, so testing 16 boxes at a time is slower than testing 8.
#if defined(__x86_64__)
#include <immintrin.h>

#include "kernel.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi,bmi2"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,bmi,bmi2")
#endif

namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Set = uint8_t __attribute__((vector_size(64)));

inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline uint32_t true_lanes(Ints mask) { return _mm256_movemask_ps(__m256(mask)); }
inline uint64_t occupied_rows(Set set) { return _mm512_test_epi8_mask(__m512i(set), __m512i(set)); }

#include "greedy.h"

}  // namespace

#if defined(__clang__)
#pragma clang attribute pop
#endif

const Kernel kAvx512 = {all_finite, nms};
#endif

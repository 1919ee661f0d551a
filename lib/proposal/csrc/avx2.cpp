// The kernel for AVX2: blocks of 256 boxes.
#if defined(__x86_64__)
#include <immintrin.h>

#include "kernel.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,bmi,bmi2,popcnt"))), apply_to = function)
#else
#pragma GCC target("avx2,bmi,bmi2,popcnt")
#endif

namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Bits = uint32_t __attribute__((vector_size(32)));

inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats zip_low(Floats a, Floats b) { return _mm256_unpacklo_ps(a, b); }
inline Floats zip_high(Floats a, Floats b) { return _mm256_unpackhi_ps(a, b); }

template <class At>
inline Floats every_fourth(At at, int first) {
  return _mm256_set_m128(_mm_loadu_ps(at(first + 4)), _mm_loadu_ps(at(first)));
}

constexpr LaneOrders<8> kOrders;

inline uint32_t nonzero_lanes(Bits bits) { return _mm256_movemask_ps(__m256(bits == 0)) ^ 255; }
inline int count_lanes(uint32_t lanes) { return __builtin_popcount(lanes); }
inline Bits pack_lanes(Bits bits, uint32_t lanes) {
  const __m256i order = _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(kOrders.of[lanes])));
  return Bits(_mm256_permutevar8x32_epi32(__m256i(bits), order));
}

#include "greedy.h"
#include "marks.h"

}  // namespace

#if defined(__clang__)
#pragma clang attribute pop
#endif

const Kernel kAvx2 = {all_finite, all_proper, is_sorted, suppress, mark_overlaps};
#endif

// The kernel for AVX-512: blocks of 512 boxes.
#if defined(__x86_64__)
#include <immintrin.h>

#include "kernel.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi,bmi2,popcnt"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,bmi,bmi2,popcnt")
#endif

namespace {

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Bits = uint32_t __attribute__((vector_size(64)));

// The masked forms, since GCC 12 finds an uninitialized value in its own plain ones.
constexpr __mmask16 kAll = 0xffff;
inline Floats larger(Floats a, Floats b) { return _mm512_maskz_max_ps(kAll, a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm512_maskz_min_ps(kAll, a, b); }
inline Floats zip_low(Floats a, Floats b) { return _mm512_maskz_unpacklo_ps(kAll, a, b); }
inline Floats zip_high(Floats a, Floats b) { return _mm512_maskz_unpackhi_ps(kAll, a, b); }

template <class At>
inline Floats every_fourth(At at, int first) {
  __m512 all = _mm512_maskz_broadcast_f32x4(kAll, _mm_loadu_ps(at(first)));
  for (int i = 4; i < 16; i += 4) all = _mm512_mask_broadcast_f32x4(all, 15 << i, _mm_loadu_ps(at(first + i)));
  return all;
}

inline uint32_t nonzero_lanes(Bits bits) { return _mm512_test_epi32_mask(__m512i(bits), __m512i(bits)); }
inline int count_lanes(uint32_t lanes) { return __builtin_popcount(lanes); }
inline Bits pack_lanes(Bits bits, uint32_t lanes) {
  return Bits(_mm512_mask_compress_epi32(__m512i(bits), lanes, __m512i(bits)));
}

#include "greedy.h"
#include "marks.h"

}  // namespace

#if defined(__clang__)
#pragma clang attribute pop
#endif

const Kernel kAvx512 = {all_finite, all_proper, is_sorted, suppress, mark_overlaps};
#endif

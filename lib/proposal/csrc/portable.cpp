// The kernel for any processor: blocks of 128 boxes. It uses only the vector syntax of GCC and Clang,
// which becomes NEON on Arm and SSE2 on x86-64.
#include "kernel.h"

namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Set = uint8_t __attribute__((vector_size(16)));  // a bit for each box of a block, and a byte for each row

// A NaN gives b, as the x86 instructions do.
inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
inline Floats smaller(Floats a, Floats b) { return a < b ? a : b; }

// A bit for each lane of a comparison's result.
inline uint32_t true_lanes(Ints mask) {
  using Halves = uint64_t __attribute__((vector_size(16)));
  const Halves bits = Halves(mask & Ints{1, 2, 4, 8});
  const uint64_t both = bits[0] | bits[1];
  return uint32_t(both | both >> 32);
}

// A bit for each row that is not empty.
inline uint32_t occupied_rows(Set set) {
  using Halves = uint64_t __attribute__((vector_size(16)));
  const Halves bits = Halves(Set(set != 0) & Set{1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128});
  constexpr uint64_t kSumOfBytes = 0x0101010101010101;  // the product's top byte is that sum
  return (bits[0] * kSumOfBytes >> 56) | (bits[1] * kSumOfBytes >> 56) << 8;
}

#include "greedy.h"

}  // namespace

const Kernel kPortable = {all_finite, nms};

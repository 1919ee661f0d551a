// The kernel for any processor: blocks of 128 boxes. It uses only the vector syntax of GCC and Clang,
// which becomes NEON on Arm and SSE2 on x86-64.
#include "kernel.h"

namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));

// A NaN gives b, as the x86 instructions do.
inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
inline Floats smaller(Floats a, Floats b) { return a < b ? a : b; }

// Wider vectors do this in each run of four lanes.
inline Floats zip_low(Floats a, Floats b) { return Floats{a[0], b[0], a[1], b[1]}; }
inline Floats zip_high(Floats a, Floats b) { return Floats{a[2], b[2], a[3], b[3]}; }

// The four floats at at(first). Wider vectors go on with those at at(first + 4), and so on.
template <class At>
inline Floats every_fourth(At at, int first) {
  Floats corners;
  std::memcpy(&corners, at(first), sizeof corners);
  return corners;
}

// A bit for each lane that is not 0.
inline uint32_t nonzero_lanes(Bits bits) {
  using Halves = uint64_t __attribute__((vector_size(16)));
  const Halves halves = Halves((bits != 0) & Ints{1, 2, 4, 8});
  const uint64_t both = halves[0] | halves[1];
  return uint32_t(both | both >> 32);
}

inline int count_lanes(uint32_t lanes) { return 0x4332322132212110 >> 4 * lanes & 7; }  // a digit for each case

// Moves the chosen lanes to the front, in order. What follows them is of no use.
inline Bits pack_lanes(Bits bits, uint32_t lanes) {
  static constexpr LaneOrders<4> kOrders;
  const uint8_t* order = kOrders.of[lanes];
  return Bits{bits[order[0]], bits[order[1]], bits[order[2]], bits[3]};
}

#include "greedy.h"
#include "marks.h"

}  // namespace

const Kernel kPortable = {all_finite, all_proper, is_sorted, suppress, mark_overlaps};

// Vectors of boxes and of bits, built on an instruction set's primitives. Part of greedy.h.
#include "overlap.h"

constexpr int kLanes = sizeof(Floats) / sizeof(float);

// Candidates are taken a block at a time. A set of them is one vector: box i is bit i / kLanes of lane i % kLanes.
using Set = Bits;
constexpr int kRows = 32;
constexpr int kBlockSize = kRows * kLanes;

struct Corners {
  float at[4];
};

inline Floats splat(float value) { return value - Floats{}; }

inline Bits load(const void* values) {
  Bits bits;
  std::memcpy(&bits, values, sizeof bits);
  return bits;
}

inline void store(void* values, Bits bits) { std::memcpy(values, &bits, sizeof bits); }

inline Bits lane_numbers() {
  static constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// The set of the block's boxes that come after this one: in its own row, only the later lanes.
inline Set set_after(uint32_t place) {
  constexpr uint32_t N = ~1u, Y = ~0u;
  static constexpr uint32_t kStep[] = {N, N, N, N, N, N, N, N, N, N, N, N, N, N, N, N,
                                       Y, Y, Y, Y, Y, Y, Y, Y, Y, Y, Y, Y, Y, Y, Y};
  return load(kStep + 15 - place % kLanes) << place / kLanes;
}

// Lane i gets the box whose corners are at at(i). Plain loads and a transposition beat the gather instructions.
template <class At>
inline __attribute__((always_inline)) Box<Floats> gather(At at) {
  const Floats a = every_fourth(at, 0), b = every_fourth(at, 1), c = every_fourth(at, 2), d = every_fourth(at, 3);
  const Floats near_ac = zip_low(a, c), near_bd = zip_low(b, d), far_ac = zip_high(a, c), far_bd = zip_high(b, d);
  return make_box(zip_low(near_ac, near_bd), zip_high(near_ac, near_bd), zip_low(far_ac, far_bd),
                  zip_high(far_ac, far_bd));
}

// In each lane, bit b of rows[r] changes places with bit r of rows[b]: swap the halves' corners, then recurse.
template <int kHalf = kRows / 2>
inline void transpose_bits(Bits* rows) {
  constexpr uint32_t kLowHalves = ~0u / ((1u << kHalf) + 1);
  for (int r = 0; r < kHalf; ++r) {
    const Bits top = rows[r], bottom = rows[r + kHalf];
    rows[r] = (top & kLowHalves) | (bottom << kHalf & ~kLowHalves);
    rows[r + kHalf] = (top >> kHalf & kLowHalves) | (bottom & ~kLowHalves);
  }
  if constexpr (kHalf > 1) transpose_bits<kHalf / 2>(rows), transpose_bits<kHalf / 2>(rows + kHalf);
}

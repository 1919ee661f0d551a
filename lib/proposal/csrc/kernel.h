// What each instruction set provides. avx512.cpp, avx2.cpp and portable.cpp each define a few vector
// primitives and then include greedy.h, which holds the algorithm.
#pragma once

// The standard headers come before any `target` pragma. Otherwise the linker could pick an AVX-512 copy of one
// of their inline functions for everyone.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <vector>

// Boxes in the order in which to visit them, all of one group.
struct Candidates {
  const float* boxes;
  const uint32_t* order;  // indices of boxes, or null for 0, 1, 2, ...
  int64_t count;

  uint32_t index(int64_t place) const { return order ? order[place] : place; }
  const float* corners(int64_t place) const { return boxes + 4 * size_t{index(place)}; }
};

struct Kernel {
  bool (*all_finite)(const float* values, int64_t count);
  // Whether boxes are finite, and none ends before it begins.
  bool (*all_proper)(const float* boxes, int64_t count);
  bool (*is_sorted)(const float* scores, int64_t count);
  // Writes the indices of up to `limit` kept boxes, and returns how many.
  int64_t (*suppress)(const Candidates& candidates, float threshold, int64_t limit, int64_t* kept);
  // Sets a bit for each pair of one group that overlaps. A box's row has `words` words, which start as zeros.
  void (*mark_overlaps)(const Candidates& boxes, const int64_t* groups, float threshold, int64_t words, uint64_t* rows);
};

// For each choice of lanes, their numbers: for processors with no instruction that packs lanes.
template <int kCount>
struct LaneOrders {
  uint8_t of[1 << kCount][kCount] = {};

  constexpr LaneOrders() {
    for (int lanes = 0; lanes < 1 << kCount; ++lanes)
      for (int lane = 0, next = 0; lane < kCount; ++lane)
        if (lanes >> lane & 1) of[lanes][next++] = lane;
  }
};

extern const Kernel kPortable, kAvx2, kAvx512;

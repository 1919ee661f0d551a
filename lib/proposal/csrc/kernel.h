// What each instruction set provides. avx512.cpp, avx2.cpp and portable.cpp each define a few vector
// primitives and then include greedy.h, which holds the algorithm.
#pragma once

// The standard headers come before any `target` pragma. Otherwise the linker could pick an AVX-512 copy of one
// of their inline functions for everyone.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <vector>

#include "ranking.h"

struct Problem {
  const float* boxes;
  const float* scores;
  const int64_t* groups;  // or null
  int64_t count;
  float threshold;
  int64_t limit;
};

struct Kernel {
  bool (*all_finite)(const float* values, int64_t count);
  int64_t (*nms)(const Problem& problem, int64_t* kept);
};

extern const Kernel kPortable, kAvx2, kAvx512;

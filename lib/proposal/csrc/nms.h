// NMS on a CPU, for boxes in any order and any number of groups.
#pragma once

#include "kernel.h"

struct Problem {
  const float* boxes;
  const float* scores;
  const int64_t* groups;  // or null
  int64_t count;
  float threshold;
  int64_t limit;  // at most count
};

// Writes the indices of the kept boxes, best first, and returns how many.
int64_t nms(const Kernel& kernel, const Problem& problem, int64_t* kept);

// The same for `draws` rows of scores. Each gets `limit` indices, padded with -1.
void nms_many(const Kernel& kernel, const Problem& problem, int64_t draws, int64_t* kept);

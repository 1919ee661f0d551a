// The order in which NMS visits boxes: by falling score, and the lower index first on a tie.
#pragma once

#include <cstdint>
#include <vector>

// The indices of at least the k best of count finite scores, in that order.
std::vector<uint32_t> rank_best(const float* scores, int64_t count, int64_t k);

// Those whose score is at least `low` and below `high`, in that order.
void rank_within(const float* scores, int64_t count, float low, float high, std::vector<uint32_t>& order);

// Brings each group's indices together, and keeps their order.
void sort_by_group(std::vector<uint32_t>& indices, const int64_t* groups);

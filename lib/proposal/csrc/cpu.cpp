// Greedy NMS: each candidate is tested against the kept boxes of its group, which the compiler vectorises.
#include <algorithm>
#include <cmath>
#include <new>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "proposal.h"

namespace {

constexpr int kWidth = 32;

// Unused lanes stay zero: a box without area overlaps nothing.
struct Lanes {
  float x1[kWidth], y1[kWidth], x2[kWidth], y2[kWidth], area[kWidth];
};

struct Kept {
  std::vector<Lanes> lanes;
  int64_t count = 0;
};

inline float larger(float a, float b) { return a > b ? a : b; }
inline float smaller(float a, float b) { return a < b ? a : b; }

#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
bool suppressed(const Kept& kept, const float* box, float area, float threshold) {
  for (const Lanes& k : kept.lanes) {
    int hit = 0;
    for (int i = 0; i < kWidth; ++i) {
      const float width = larger(smaller(box[2], k.x2[i]) - larger(box[0], k.x1[i]), 0);
      const float height = larger(smaller(box[3], k.y2[i]) - larger(box[1], k.y1[i]), 0);
      const float inter = width * height;
      hit |= inter / (area + k.area[i] - inter) > threshold;
    }
    if (hit) return true;
  }
  return false;
}

}  // namespace

int proposal_cpu_supports(int instruction_set) { return instruction_set == PROPOSAL_PORTABLE; }

int64_t proposal_cpu_nms(int, const float* boxes, const float* scores, const int64_t* groups, int64_t count,
                         float threshold, int64_t limit, int64_t* kept) try {
  const auto finite = [](float value) { return std::isfinite(value); };
  if (!std::all_of(boxes, boxes + 4 * count, finite) || !std::all_of(scores, scores + count, finite))
    return PROPOSAL_NOT_FINITE;
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  std::unordered_map<int64_t, Kept> by_group;
  int64_t total = 0;
  for (const int64_t index : order) {
    if (total == limit) break;
    const float* box = boxes + 4 * index;
    const float area = larger(box[2] - box[0], 0) * larger(box[3] - box[1], 0);
    Kept& group = by_group[groups ? groups[index] : 0];
    if (suppressed(group, box, area, threshold)) continue;
    const int i = group.count++ % kWidth;
    Lanes& k = i ? group.lanes.back() : group.lanes.emplace_back();
    k.x1[i] = box[0], k.y1[i] = box[1], k.x2[i] = box[2], k.y2[i] = box[3], k.area[i] = area;
    kept[total++] = index;
  }
  return total;
} catch (const std::bad_alloc&) {
  return PROPOSAL_NO_MEMORY;
}

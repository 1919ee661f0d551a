// Top-k without a full sort: estimate the k-th score from a sample, and radix-sort only what reaches it.
#include "ranking.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>

#include "rank_key.h"

namespace {

constexpr float kNoCutoff = -std::numeric_limits<float>::infinity();

// A score that, very likely, at least k scores reach.
float estimate_cutoff(const float* scores, int64_t count, int64_t k) {
  const int64_t size = std::min<int64_t>(count / 32, 1024);
  const double expected = double(k) * size / count;
  const int64_t rank = expected + 3 * std::sqrt(expected) + 2;  // three standard deviations to spare
  if (rank >= size * 3 / 4) return kNoCutoff;
  std::vector<float> sample(size);
  // Steps of the golden ratio, since an even stride could fall on the same anchor shape every time.
  for (uint32_t i = 0; i < size; ++i) sample[i] = scores[uint64_t{i * 2654435769u} * count >> 32];
  std::nth_element(sample.begin(), sample.begin() + rank, sample.end(), std::greater<>());
  return sample[rank];
}

std::vector<uint32_t> reaching(const float* scores, int64_t count, float cutoff) {
  constexpr int kBatch = 1024;
  std::vector<uint32_t> indices;
  for (int64_t start = 0; start < count; start += kBatch) {
    uint32_t batch[kBatch];
    int64_t found = 0;
    // Writing always and advancing sometimes leaves no branch to mispredict.
    for (int64_t i = start, end = std::min(start + kBatch, count); i < end; ++i) {
      batch[found] = i;
      found += scores[i] >= cutoff;
    }
    indices.insert(indices.end(), batch, batch + found);
  }
  return indices;
}

// Sorts by the score half of the keys alone. It is stable, and the keys come in order of index.
void radix_sort(uint64_t*& keys, uint64_t*& spare, size_t count) {
  constexpr int kPasses = 3, kBits = 11;
  const auto digit = [](uint64_t key, int pass) { return key >> (32 + kBits * pass) & ((1 << kBits) - 1); };
  uint32_t next[kPasses][1 << kBits] = {};
  for (size_t i = 0; i < count; ++i)
    for (int pass = 0; pass < kPasses; ++pass) ++next[pass][digit(keys[i], pass)];
  for (int pass = 0; pass < kPasses; ++pass) {
    uint32_t total = 0;
    for (uint32_t& slot : next[pass]) total += slot, slot = total - slot;
    for (size_t i = 0; i < count; ++i) spare[next[pass][digit(keys[i], pass)]++] = keys[i];
    std::swap(keys, spare);
  }
}

}  // namespace

std::vector<uint32_t> rank_best(const float* scores, int64_t count, int64_t k) {
  if (count == 0) return {};
  std::vector<uint32_t> order = reaching(scores, count, estimate_cutoff(scores, count, k));
  if (int64_t(order.size()) < std::min(k, count)) order = reaching(scores, count, kNoCutoff);

  const size_t size = order.size();
  const std::unique_ptr<uint64_t[]> buffer(new uint64_t[2 * size]);
  uint64_t *keys = buffer.get(), *spare = keys + size;
  for (size_t i = 0; i < size; ++i) keys[i] = rank_key(scores[order[i]], order[i]);
  if (size < 200)  // too few to repay the radix sort's tables
    std::sort(keys, keys + size);
  else
    radix_sort(keys, spare, size);
  for (size_t i = 0; i < size; ++i) order[i] = uint32_t(keys[i]);
  return order;
}

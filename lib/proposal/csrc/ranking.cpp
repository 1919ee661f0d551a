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

// A stable sort by a 32-bit key. It is a radix sort that skips the digits in which no two keys differ.
template <class Key>
void sort_by(std::vector<uint32_t>& indices, Key key_of) {
  const size_t count = indices.size();
  if (count < 100) {  // too few to repay the tables
    std::stable_sort(indices.begin(), indices.end(), [&](uint32_t a, uint32_t b) { return key_of(a) < key_of(b); });
    return;
  }
  const std::unique_ptr<uint64_t[]> buffer(new uint64_t[2 * count]);
  uint64_t *keys = buffer.get(), *spare = keys + count, differing = 0;
  for (size_t i = 0; i < count; ++i) keys[i] = uint64_t{key_of(indices[i])} << 32 | indices[i];
  for (size_t i = 0; i < count; ++i) differing |= keys[i] ^ keys[0];
  constexpr int kBits = 11;
  for (int shift = 32; shift < 64; shift += kBits) {
    const auto digit = [&](uint64_t key) { return key >> shift & ((1 << kBits) - 1); };
    if (digit(differing) == 0) continue;
    uint32_t next[1 << kBits] = {}, total = 0;
    for (size_t i = 0; i < count; ++i) ++next[digit(keys[i])];
    for (uint32_t& slot : next) total += slot, slot = total - slot;
    for (size_t i = 0; i < count; ++i) spare[next[digit(keys[i])]++] = keys[i];
    std::swap(keys, spare);
  }
  for (size_t i = 0; i < count; ++i) indices[i] = uint32_t(keys[i]);
}

}  // namespace

std::vector<uint32_t> rank_best(const float* scores, int64_t count, int64_t k) {
  if (count == 0) return {};
  std::vector<uint32_t> order = reaching(scores, count, estimate_cutoff(scores, count, k));
  if (int64_t(order.size()) < std::min(k, count)) order = reaching(scores, count, kNoCutoff);

  sort_by(order, [&](uint32_t i) { return rank_key(scores[i], i) >> 32; });
  return order;
}

void sort_by_group(std::vector<uint32_t>& indices, const int64_t* groups) {
  sort_by(indices, [&](uint32_t i) { return uint32_t(groups[i]); });
  sort_by(indices, [&](uint32_t i) { return uint32_t(groups[i] >> 32); });
}

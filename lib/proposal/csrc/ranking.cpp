// Top-k without a full sort: estimate the k-th score from a sample, and sort only what reaches it.
#include "ranking.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>

#include "rank_key.h"

namespace {

constexpr float kNoCutoff = -std::numeric_limits<float>::infinity();

// The inverse of falling_key.
float score_of(uint32_t key) {
  const uint32_t bits = key >> 31 ? key : key ^ 0x7fffffffu;
  float score;
  memcpy(&score, &bits, sizeof score);
  return score;
}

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

template <class Wanted>
void select(int64_t count, Wanted wanted, std::vector<uint32_t>& indices) {
  constexpr int kBatch = 1024;
  indices.clear();
  for (int64_t start = 0; start < count; start += kBatch) {
    uint32_t batch[kBatch];
    int64_t found = 0;
    // Writing always and advancing sometimes leaves no branch to mispredict.
#pragma GCC unroll 4
    for (int64_t i = start, end = std::min(start + kBatch, count); i < end; ++i) {
      batch[found] = i;
      found += wanted(i);
    }
    indices.insert(indices.end(), batch, batch + found);
  }
}

// Deals scores into evenly spaced buckets, after which few are out of place. It does nothing, and says so, if they
// are too many for the stack, or crowd into a few buckets.
bool sort_if_spread(const float* scores, std::vector<uint32_t>& indices) {
  constexpr int kMost = 4096;
  const int count = std::min<size_t>(indices.size(), kMost + 1), buckets = 2 * count;
  if (count > kMost) return false;
  uint32_t* const order = indices.data();
  float values[kMost];
  uint32_t first = ~0u, last = 0;
  for (int i = 0; i < count; ++i) values[i] = scores[order[i]];
  uint32_t keys[kMost];
  for (int i = 0; i < count; ++i) {
    keys[i] = falling_key(values[i]);
    first = std::min(first, keys[i]), last = std::max(last, keys[i]);
  }
  if (first >= last) return true;
  const float highest = score_of(first), range = highest - score_of(last);
  if (!(range > 1e-30f && range < 1e30f)) return false;
  const float scale = (buckets - 1) / range;

  uint16_t bucket[kMost], next[2 * kMost];
  std::fill_n(next, buckets, 0);
  for (int i = 0; i < count; ++i) bucket[i] = int((highest - values[i]) * scale);
  int pairs = 0;  // that share a bucket
  for (int i = 0; i < count; ++i) pairs += next[bucket[i]]++;
  if (pairs > 4 * count) return false;
  for (int b = 0, total = 0; b < buckets; ++b) total += next[b], next[b] = total - next[b];

  uint64_t dealt[kMost];
  for (int i = 0; i < count; ++i) dealt[next[bucket[i]]++] = uint64_t{keys[i]} << 32 | order[i];
  // One pass of swaps, without a branch, mends most. Insertion mends the rest.
  uint64_t held = dealt[0];
  for (int i = 1; i < count; ++i) {
    const uint64_t key = dealt[i];
    dealt[i - 1] = key < held ? key : held;
    held = key < held ? held : key;
  }
  dealt[count - 1] = held;
  for (int i = 1; i < count; ++i)
    for (int at = i; at > 0 && dealt[at] < dealt[at - 1]; --at) std::swap(dealt[at], dealt[at - 1]);
  for (int i = 0; i < count; ++i) order[i] = uint32_t(dealt[i]);
  return true;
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

void sort_by_score(const float* scores, std::vector<uint32_t>& indices) {
  if (!sort_if_spread(scores, indices)) sort_by(indices, [&](uint32_t i) { return falling_key(scores[i]); });
}

}  // namespace

std::vector<uint32_t> rank_best(const float* scores, int64_t count, int64_t k) {
  std::vector<uint32_t> order;
  if (count == 0) return order;
  const float cutoff = estimate_cutoff(scores, count, k);
  select(count, [=](int64_t i) { return scores[i] >= cutoff; }, order);
  if (int64_t(order.size()) < std::min(k, count)) select(count, [](int64_t) { return true; }, order);
  sort_by_score(scores, order);
  return order;
}

void rank_within(const float* scores, int64_t count, float low, float high, std::vector<uint32_t>& order) {
  if (std::isinf(high) && high > 0) {
    select(count, [=](int64_t i) { return scores[i] >= low; }, order);
  } else {
    select(count, [=](int64_t i) { return (scores[i] >= low) & (scores[i] < high); }, order);
  }
  sort_by_score(scores, order);
}

void sort_by_group(std::vector<uint32_t>& indices, const int64_t* groups) {
  sort_by(indices, [&](uint32_t i) { return uint32_t(groups[i]); });
  sort_by(indices, [&](uint32_t i) { return uint32_t(groups[i] >> 32); });
}

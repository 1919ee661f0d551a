// Greedy NMS, a block of candidates at a time. It is compiled once for each instruction set; portable.cpp
// describes the primitives that it needs.
//
// For each block, in order of score: index it, let the boxes kept so far strike out what they overlap, then keep
// the survivors one by one, each striking out later ones. It stops at the limit, and memory is linear.
#include "block.h"
#include "index.h"

bool all_finite(const float* values, int64_t count) {
  int32_t largest = 0;  // as integers, so that the loop vectorises
  for (int64_t i = 0; i < count; ++i) {
    int32_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    bits &= 0x7fffffff;
    largest = bits > largest ? bits : largest;
  }
  return largest < 0x7f800000;
}

bool is_sorted(const float* scores, int64_t count) {
  int32_t rises = 0;
  for (int64_t i = 1; i < count; ++i) rises += scores[i] > scores[i - 1];
  return rises == 0;
}

struct Kept {
  Box<float> box;
  Reach reach;
  int64_t group;
};

class alignas(64) Suppressor {
 public:
  explicit Suppressor(const Problem& problem)
      : problem_(problem), threshold_(splat(problem.threshold)), index_(sample(), problem.threshold) {
    kept_.reserve(problem.limit);
  }

  int64_t count() const { return kept_.size(); }

  // Visits the next candidates, and appends those that it keeps to `output`.
  void visit(const uint32_t* candidates, int size, int64_t* output) {
    block_.load(problem_, candidates, size);
    index_.build(block_);
    for (int row = 0; row < kRows; ++row) alive_.rows[row] = (1 << std::clamp(size - row * kRowSize, 0, kRowSize)) - 1;

    for (int64_t start = 0; start < count() && occupied_rows(alive_.all); start += kBatch)
      strike_out(&kept_[start], std::min<int64_t>(kBatch, count() - start));

    for (int row = 0; row < kRows; ++row) {
      while (alive_.rows[row] && count() < problem_.limit) {
        const int i = row * kRowSize + __builtin_ctz(alive_.rows[row]);
        const Kept best = {block_.box(i), index_.reach(i), block_.grouped ? problem_.groups[candidates[i]] : 0};
        output[count()] = candidates[i];
        kept_.push_back(best);
        alive_.rows[row] &= alive_.rows[row] - 1;
        for (Rows rows = suspect_rows(best, alive_.all); rows; rows &= rows - 1) test(best, __builtin_ctzll(rows));
      }
    }
  }

 private:
  static constexpr int kBatch = 128;

  const Block& sample() {
    constexpr int kSize = 64;
    uint32_t indices[kSize];
    for (int i = 0; i < kSize; ++i) indices[i] = problem_.count * i / kSize;
    block_.load(problem_, indices, kSize);
    return block_;
  }

  Rows suspect_rows(const Kept& kept, Set among) const {
    if (block_.grouped) among &= index_.of_group(kept.group);
    return occupied_rows(among & index_.within(kept.reach));
  }

  void test(const Kept& kept, int row) {
    alive_.rows[row] &= ~block_.overlapped(row, kept.box, kept.group, threshold_);
  }

  // A box has a few suspect rows or none, unpredictably. So no branch depends on that: each box with suspects
  // joins a queue, and joins it again after each test for as long as it has more.
  void strike_out(const Kept* kept, int size) {
    const Set alive = alive_.all;
    size_t end = 0;
    for (int k = 0; k < size; ++k) {
      const Rows rows = suspect_rows(kept[k], alive);
      queue_[end] = {&kept[k], rows};
      end += rows != 0;
    }
    for (size_t next = 0; next < end; ++next) {
      const auto [box, rows] = queue_[next];
      const Rows rest = rows & (rows - 1);
      queue_[end] = {box, rest};
      end += rest != 0;
      test(*box, __builtin_ctzll(rows));
    }
  }

  const Problem problem_;
  const Floats threshold_;
  Block block_;
  Index index_;
  union {
    Set all;
    Row rows[kRows];
  } alive_;  // the block's boxes that are neither kept nor suppressed yet
  struct {
    const Kept* kept;
    Rows rows;
  } queue_[kBatch * kRows + 1];
  std::vector<Kept> kept_;
};

int64_t nms(const Problem& problem, int64_t* output) {
  if (problem.count == 0 || problem.limit == 0) return 0;
  const std::unique_ptr<Suppressor> suppressor(new Suppressor(problem));
  const bool sorted = is_sorted(problem.scores, problem.count);
  std::vector<uint32_t> order;
  for (int64_t start = 0; start < problem.count && suppressor->count() < problem.limit; start += kBlockSize) {
    const int size = std::min<int64_t>(kBlockSize, problem.count - start);
    if (sorted) {
      uint32_t run[kBlockSize];
      for (int i = 0; i < size; ++i) run[i] = start + i;
      suppressor->visit(run, size, output);
      continue;
    }
    // The limit is usually reached long before the end, so rank only as far as seems needed.
    if (int64_t(order.size()) < start + size)
      order = rank_best(problem.scores, problem.count, std::max(4 * problem.limit, 8 * start) + size);
    suppressor->visit(&order[start], size, output);
  }
  return suppressor->count();
}

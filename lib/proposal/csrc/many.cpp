// NMS of the same boxes under many orders. Which boxes overlap is found once, and each draw then only ranks and walks.
#include "nms.h"
#include "ranking.h"

namespace {

constexpr int64_t kMostBoxes = 4096;  // whose bits take 2 MB
constexpr int64_t kFewestDraws = 8;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

class Walker {
 public:
  Walker(const Kernel& kernel, const Problem& problem)
      : count_(problem.count), limit_(problem.limit), words_((count_ + 63) / 64), rows_(count_ * words_), struck_(words_) {
    kernel.mark_overlaps({problem.boxes, nullptr, count_}, problem.groups, problem.threshold, words_, rows_.data());
  }

  // Draws tend to be alike, so the scores that the last one needed are ranked first, and the rest only if need be.
  int64_t walk(const float* scores, int64_t* kept) {
    std::fill(struck_.begin(), struck_.end(), 0);
    rank_within(scores, count_, cutoff_, kInfinity, order_);
    size_t place = 0;
    int64_t found = visit(place, 0, kept);
    if (found < limit_ && int64_t(order_.size()) < count_) {
      rank_within(scores, count_, -kInfinity, cutoff_, rest_);
      order_.insert(order_.end(), rest_.begin(), rest_.end());
      found = visit(place, found, kept);
    }
    const size_t enough = place + place / 4 + 16;
    if (enough < order_.size()) {
      cutoff_ = scores[order_[enough]];
    } else if (int64_t(order_.size()) == count_) {
      cutoff_ = -kInfinity;
    }
    return found;
  }

 private:
  int64_t visit(size_t& next, int64_t found, int64_t* kept) {
    const int64_t words = words_, limit = limit_;
    uint64_t* __restrict const struck = struck_.data();
    size_t place = next;
    for (const size_t end = order_.size(); place < end && found < limit; ++place) {
      const uint32_t index = order_[place];
      if (struck[index / 64] >> index % 64 & 1) continue;
      kept[found++] = index;
      const uint64_t* __restrict const row = &rows_[index * words];
      for (int64_t word = 0; word < words; ++word) struck[word] |= row[word];
    }
    next = place;
    return found;
  }

  const int64_t count_, limit_, words_;
  std::vector<uint64_t> rows_, struck_;
  std::vector<uint32_t> order_, rest_;
  float cutoff_ = -kInfinity;
};

}  // namespace

void nms_many(const Kernel& kernel, const Problem& problem, int64_t draws, int64_t* kept) {
  if (problem.limit == 0) return;
  std::unique_ptr<Walker> walker;
  if (problem.count <= kMostBoxes && draws >= kFewestDraws) walker = std::make_unique<Walker>(kernel, problem);
  Problem one = problem;
  for (int64_t draw = 0; draw < draws; ++draw, one.scores += one.count, kept += one.limit) {
    const int64_t found = walker ? walker->walk(one.scores, kept) : nms(kernel, one, kept);
    std::fill(kept + found, kept + one.limit, -1);
  }
}

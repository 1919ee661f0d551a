// Ranks the boxes as far as the limit needs, and hands them to a kernel one group at a time.
#include "nms.h"

#include "ranking.h"

namespace {

#include "overlap.h"

using Order = std::vector<uint32_t>;

// The plain twin of every kernel's `suppress`.
int64_t suppress_plainly(const Candidates& candidates, float threshold, int64_t limit, int64_t* kept) {
  const auto box = [&](int64_t index) {
    const float* corners = candidates.boxes + 4 * index;
    return make_box(corners[0], corners[1], corners[2], corners[3]);
  };
  int64_t count = 0;
  for (int64_t place = 0; place < candidates.count && count < limit; ++place) {
    const int64_t index = candidates.index(place);
    if (std::none_of(kept, kept + count, [&](int64_t better) { return overlaps(box(better), box(index), threshold); }))
      kept[count++] = index;
  }
  return count;
}

int64_t suppress(const Kernel& kernel, const Problem& problem, const uint32_t* order, int64_t count, int64_t* kept) {
  const bool few = count <= 16;  // too few to repay an index
  const Candidates candidates = {problem.boxes, order, count};
  return (few ? suppress_plainly : kernel.suppress)(candidates, problem.threshold, problem.limit, kept);
}

int64_t suppress_groups(const Kernel& kernel, const Problem& problem, const Order& order, int64_t* kept) {
  Order grouped = order;
  sort_by_group(grouped, problem.groups);
  std::vector<uint8_t> is_kept(problem.count);
  for (size_t start = 0, end = 0; start < grouped.size(); start = end) {
    while (end < grouped.size() && problem.groups[grouped[end]] == problem.groups[grouped[start]]) ++end;
    // `kept` is scratch until the groups are merged.
    const int64_t found = suppress(kernel, problem, &grouped[start], end - start, kept);
    for (int64_t i = 0; i < found; ++i) is_kept[kept[i]] = true;
  }
  int64_t count = 0;
  for (size_t place = 0; place < order.size() && count < problem.limit; ++place) {
    kept[count] = order[place];
    count += is_kept[order[place]];
  }
  return count;
}

}  // namespace

int64_t nms(const Kernel& kernel, const Problem& problem, int64_t* kept) {
  if (problem.limit == 0) return 0;
  if (!problem.groups && kernel.is_sorted(problem.scores, problem.count))
    return suppress(kernel, problem, nullptr, problem.count, kept);

  // The limit is usually met long before the end. So try the best few, and if too few are kept, try those again with
  // more behind them. Groups start with fewer, since no group can tell when all together have met the limit.
  Order ranked;
  int64_t found = 0, visited = 0;
  for (int64_t wanted = (problem.groups ? 2 : 4) * problem.limit + 64;; wanted = 4 * visited) {
    wanted = std::min(wanted, problem.count);
    if (int64_t(ranked.size()) < wanted) ranked = rank_best(problem.scores, problem.count, wanted);
    const int64_t end = problem.groups ? wanted : ranked.size();
    Order order(kept, kept + found);
    order.insert(order.end(), ranked.begin() + visited, ranked.begin() + end);
    found = problem.groups ? suppress_groups(kernel, problem, order, kept)
                           : suppress(kernel, problem, order.data(), order.size(), kept);
    visited = end;
    if (found == problem.limit || visited == problem.count) return found;
  }
}

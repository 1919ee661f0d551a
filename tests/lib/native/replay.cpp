// Replays cases from standard input through the C interface, for builds that Python cannot load: with sanitizers,
// or for another processor. Every array is allocated at its exact size, so that any overrun shows.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "proposal.h"

template <class T>
std::vector<T> read(int64_t count) {
  std::vector<T> values(count);
  if (count && std::fread(values.data(), sizeof(T), count, stdin) != size_t(count)) std::exit(2);
  return values;
}

int main() {
  const int64_t cases = read<int64_t>(1)[0];
  int64_t agreed = 0;
  for (int64_t number = 0; number < cases; ++number) {
    const auto header = read<int64_t>(4);
    const int64_t count = header[0], limit = header[1], grouped = header[2];
    const float threshold = read<float>(1)[0];
    const auto boxes = read<float>(4 * count), scores = read<float>(count);
    const auto groups = read<int64_t>(grouped ? count : 0), expected = read<int64_t>(header[3]);
    const auto best = read<int64_t>(limit);
    const int64_t* group_data = grouped ? groups.data() : nullptr;
    bool same = true;
#ifdef REPLAY_CUDA
    std::vector<int64_t> kept(limit);
    kept.resize(proposal_cuda_nms(0, boxes.data(), scores.data(), group_data, count, threshold, limit, kept.data()));
    same = kept == expected;
#else
    for (int set : {PROPOSAL_PORTABLE, PROPOSAL_AVX2, PROPOSAL_AVX512}) {
      if (set != PROPOSAL_PORTABLE && !proposal_cpu_supports(set)) continue;
      std::vector<int64_t> kept(limit), top(limit);
      kept.resize(proposal_cpu_nms(set, boxes.data(), scores.data(), group_data, count, threshold, limit, kept.data()));
      top.resize(proposal_cpu_top_k(set, scores.data(), count, limit, top.data()));
      same &= kept == expected && top == best;
      // Enough draws for the overlaps to be shared.
      std::vector<float> draws;
      std::vector<int64_t> many(8 * limit), padded;
      for (int draw = 0; draw < 8; ++draw) {
        draws.insert(draws.end(), scores.begin(), scores.end());
        padded.insert(padded.end(), expected.begin(), expected.end());
        padded.resize((draw + 1) * limit, -1);
      }
      proposal_cpu_nms_many(set, boxes.data(), draws.data(), group_data, count, threshold, limit, many.data(), 8);
      same &= many == padded;
    }
#endif
    agreed += same;
    if (!same) std::printf("case %d differs\n", int(number));
  }
  std::printf("%d agree\n", int(agreed));
}

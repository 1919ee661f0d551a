// The C interface of the CPU library: choose a kernel, check the input, and let no exception out.
#include <new>

#include "kernel.h"
#include "nms.h"
#include "proposal.h"
#include "ranking.h"

namespace {

const Kernel* find_kernel(int instruction_set) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (instruction_set == PROPOSAL_AVX512 && avx512) return &kAvx512;
  if (instruction_set == PROPOSAL_AVX2 && avx2) return &kAvx2;
#endif
  return instruction_set == PROPOSAL_PORTABLE ? &kPortable : nullptr;
}

}  // namespace

int proposal_interface() { return PROPOSAL_CPU_INTERFACE; }

int proposal_cpu_supports(int instruction_set) { return find_kernel(instruction_set) != nullptr; }

int64_t proposal_cpu_nms(int instruction_set, const float* boxes, const float* scores, const int64_t* groups,
                         int64_t count, float threshold, int64_t limit, int64_t* kept) try {
  const Kernel* kernel = find_kernel(instruction_set);
  if (!kernel) return PROPOSAL_UNSUPPORTED;
  if (!kernel->all_proper(boxes, count) || !kernel->all_finite(scores, count)) return PROPOSAL_NOT_FINITE;
  return nms(*kernel, {boxes, scores, groups, count, threshold, std::min(limit, count)}, kept);
} catch (const std::bad_alloc&) {
  return PROPOSAL_NO_MEMORY;
}

int64_t proposal_cpu_nms_many(int instruction_set, const float* boxes, const float* scores, const int64_t* groups,
                              int64_t count, float threshold, int64_t limit, int64_t* kept, int64_t draws) try {
  const Kernel* kernel = find_kernel(instruction_set);
  if (!kernel || limit > count) return PROPOSAL_UNSUPPORTED;
  if (!kernel->all_proper(boxes, count) || !kernel->all_finite(scores, draws * count)) return PROPOSAL_NOT_FINITE;
  nms_many(*kernel, {boxes, scores, groups, count, threshold, limit}, draws, kept);
  return 0;
} catch (const std::bad_alloc&) {
  return PROPOSAL_NO_MEMORY;
}

int64_t proposal_cpu_top_k(int instruction_set, const float* scores, int64_t count, int64_t limit,
                           int64_t* kept) try {
  const Kernel* kernel = find_kernel(instruction_set);
  if (!kernel) return PROPOSAL_UNSUPPORTED;
  if (!kernel->all_finite(scores, count)) return PROPOSAL_NOT_FINITE;
  limit = std::min(limit, count);
  std::copy_n(rank_best(scores, count, limit).begin(), limit, kept);
  return limit;
} catch (const std::bad_alloc&) {
  return PROPOSAL_NO_MEMORY;
}

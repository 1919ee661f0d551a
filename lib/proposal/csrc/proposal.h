/* The C interface of the native libraries. It knows no framework, not even Python. */
#pragma once

#include <stdint.h>

#define PROPOSAL_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Functions that return a count return one of these on failure. */
enum { PROPOSAL_NOT_FINITE = -1, PROPOSAL_NO_MEMORY = -2, PROPOSAL_UNSUPPORTED = -3, PROPOSAL_CUDA_ERROR = -4 };

enum { PROPOSAL_PORTABLE = 0, PROPOSAL_AVX2 = 1, PROPOSAL_AVX512 = 2 };

PROPOSAL_EXPORT int proposal_cpu_supports(int instruction_set);

PROPOSAL_EXPORT int64_t proposal_cpu_nms(int instruction_set, const float* boxes, const float* scores,
                                         const int64_t* groups, int64_t count, float threshold, int64_t limit,
                                         int64_t* kept);

#ifdef __cplusplus
}
#endif

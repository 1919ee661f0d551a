/* The C interface of the two native libraries. It knows no framework, not even Python.
 *
 * boxes is (count, 4), scores and groups are (count,), groups may be NULL, and count is below 2^30.
 * kept has room for limit indices. Every function may be called from several threads at once. */
#pragma once

#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

/* Raised with any change to a library's part of this file, so that _library.py notices a stale build. */
enum { PROPOSAL_CPU_INTERFACE = 2, PROPOSAL_CUDA_INTERFACE = 4 };
int proposal_interface(void);

/* Functions return a count, or one of these. The first also stands for a box that ends before it begins. */
enum { PROPOSAL_NOT_FINITE = -1, PROPOSAL_NO_MEMORY = -2, PROPOSAL_UNSUPPORTED = -3, PROPOSAL_CUDA_ERROR = -4 };

/* libproposal_cpu */

enum { PROPOSAL_PORTABLE = 0, PROPOSAL_AVX2 = 1, PROPOSAL_AVX512 = 2 };
int proposal_cpu_supports(int instruction_set);

int64_t proposal_cpu_nms(int instruction_set, const float* boxes, const float* scores, const int64_t* groups,
                         int64_t count, float threshold, int64_t limit, int64_t* kept);

/* The same for each row of scores, which is (draws, count). kept is (draws, limit), and is padded with -1. Returns 0. */
int64_t proposal_cpu_nms_many(int instruction_set, const float* boxes, const float* scores, const int64_t* groups,
                              int64_t count, float threshold, int64_t limit, int64_t* kept, int64_t draws);

/* Indices of the limit highest scores, best first, and the lower index first on a tie. */
int64_t proposal_cpu_top_k(int instruction_set, const float* scores, int64_t count, int64_t limit, int64_t* kept);

/* libproposal_cuda */

/* Why this thread's last call failed. */
const char* proposal_cuda_error(void);

int64_t proposal_cuda_device_count(void);

/* Fails if the library holds no code that this device can run. It makes no context. */
int64_t proposal_cuda_require_code(int device);

/* The arrays are in host memory. */
int64_t proposal_cuda_nms(int device, const float* boxes, const float* scores, const int64_t* groups,
                          int64_t count, float threshold, int64_t limit, int64_t* kept);

/* The arrays are all on one device. The work is queued on stream, and has finished on return. */
int64_t proposal_cuda_nms_on_device(void* stream, const float* boxes, const float* scores, const int64_t* groups,
                                    int64_t count, float threshold, int64_t limit, int64_t* kept);

/* Waits for a stream of the device that holds array, or for all of them if stream is NULL. */
int64_t proposal_cuda_wait(void* stream, const void* array);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop

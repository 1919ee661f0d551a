// NMS on a GPU. Two kernels put the boxes in order of score. Then, for each chunk of candidates, one finds every
// overlap in parallel and one settles who is kept. Memory is linear, and nothing is resolved on the host.
//
// The tests run this source on a CPU, under a shim that knows barriers and atomics but no warp intrinsics.
#pragma once

#include <cuda_runtime.h>
#include <float.h>
#include <math.h>

#define PROPOSAL_DEVICE __device__
#include "overlap.h"
#include "rank_key.h"

constexpr int kChunk = 1024;         // boxes in a sorted tile or a chunk: one thread each
constexpr int kWords = kChunk / 32;  // a bit for each box of a chunk
constexpr int kSlices = 32;          // threads that share one candidate's tests against the kept boxes
constexpr int kThreads = 128;        // in a block, for kernels without barriers
constexpr uint32_t kNoRow = ~0u;

struct alignas(16) Candidate {
  Box<float> box;
  uint32_t index;
  int64_t group;
};

struct Progress {
  uint32_t bad_box, bad_score;  // the first row that is not finite or is inverted, or kNoRow
  int kept;
};

struct Job {
  const float* boxes;
  const float* scores;
  const int64_t* groups;  // or null
  int count, limit;
  float threshold;
  int64_t* output;

  Progress* progress;
  uint64_t* keys;      // (tiles, kChunk)
  Candidate* ranked;   // (count,)
  Candidate* kept;     // (limit,)
  uint32_t* rivals;    // (kWords, kChunk): for each candidate, the better ones of its chunk that overlap it
  uint32_t* beaten;    // (kSlices, kChunk): whether a kept box of that slice overlaps it
  int start;           // of the current chunk
};

__device__ inline bool suppresses(const Candidate& a, const Candidate& b, float threshold) {
  return a.group == b.group && overlaps(a.box, b.box, threshold);
}

// A block for each tile: a bitonic sort of its keys.
__global__ void __launch_bounds__(kChunk) sort_tiles(Job job) {
  __shared__ uint64_t keys[kChunk];
  const int t = threadIdx.x, i = blockIdx.x * kChunk + t;
  if (i == 0) *job.progress = {kNoRow, kNoRow, 0};
  keys[t] = i < job.count ? rank_key(job.scores[i], i) : ~uint64_t{0};
  for (int run = 2; run <= kChunk; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      __syncthreads();
      const int other = t ^ gap;
      if (other < t) continue;
      const uint64_t a = keys[t], b = keys[other];
      if ((a > b) == ((t & run) == 0)) keys[t] = b, keys[other] = a;
    }
  }
  __syncthreads();
  job.keys[i] = keys[t];
}

// A thread for each box. Keys are distinct, so its rank is the number of smaller keys in all the tiles.
__global__ void merge_tiles(Job job) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i >= job.count) return;
  const uint64_t key = job.keys[i];  // the last tile's padding has been sorted to its end
  int rank = 0;
  for (int tile = 0; tile < job.count; tile += kChunk) {
    int below = tile;
    for (int step = kChunk / 2; step > 0; step /= 2) below += job.keys[below + step - 1] < key ? step : 0;
    rank += below - tile + (job.keys[below] < key);
  }
  const uint32_t index = uint32_t(key);
  const float* corners = job.boxes + 4 * size_t{index};
  for (int c = 0; c < 4; ++c)
    if (!(fabsf(corners[c]) <= FLT_MAX)) atomicMin(&job.progress->bad_box, index);
  if (corners[2] < corners[0] || corners[3] < corners[1]) atomicMin(&job.progress->bad_box, index);
  if (!(fabsf(job.scores[index]) <= FLT_MAX)) atomicMin(&job.progress->bad_score, index);
  const Box<float> box = make_box(corners[0], corners[1], corners[2], corners[3]);
  job.ranked[rank] = {box, index, job.groups ? job.groups[index] : 0};
}

// x counts the chunk's candidates. y counts the words of their rivals, and then the slices of the kept boxes.
__global__ void find_overlaps(Job job) {
  const int i = blockIdx.x * kThreads + threadIdx.x, y = blockIdx.y, kept = job.progress->kept;
  if (kept == job.limit || job.start + i >= job.count) return;
  const Candidate* chunk = job.ranked + job.start;
  const Candidate candidate = chunk[i];
  uint32_t found = 0;
  if (y < kWords) {
    for (int bit = 0; bit < 32 && 32 * y + bit < i; ++bit)
      found |= uint32_t{suppresses(chunk[32 * y + bit], candidate, job.threshold)} << bit;
    job.rivals[y * kChunk + i] = found;
  } else {
    const int slice = y - kWords;
    for (int k = slice; k < kept; k += kSlices) found |= suppresses(job.kept[k], candidate, job.threshold);
    job.beaten[slice * kChunk + i] = found;
  }
}

// One block. In each round, a candidate is dropped if a rival has been kept, and kept if all its rivals have been
// dropped. The best open candidate is always settled, so the rounds end; there are as many as the longest chain.
__global__ void __launch_bounds__(kChunk) resolve_chunk(Job job) {
  __shared__ uint32_t open_set[kWords], kept_set[kWords];
  const int i = threadIdx.x, word = i / 32, before = job.progress->kept;
  const uint32_t bit = 1u << i % 32;
  if (before == job.limit) return;
  if (i < kWords) open_set[i] = kept_set[i] = 0;
  __syncthreads();

  uint32_t rivals[kWords] = {}, beaten = 0;
  const bool present = job.start + i < job.count;
  if (present) {
    for (int w = 0; w < kWords; ++w) rivals[w] = job.rivals[w * kChunk + i];
    for (int slice = 0; slice < kSlices; ++slice) beaten |= job.beaten[slice * kChunk + i];
  }
  bool open = present && !beaten;
  if (open) atomicOr(&open_set[word], bit);

  while (__syncthreads_or(open)) {
    uint32_t lost = 0, waiting = 0;
    if (open)
      for (int w = 0; w < kWords; ++w) lost |= rivals[w] & kept_set[w], waiting |= rivals[w] & open_set[w];
    __syncthreads();
    if (open && (lost || !waiting)) {
      open = false;
      atomicAnd(&open_set[word], ~bit);
      if (!lost) atomicOr(&kept_set[word], bit);
    }
  }

  int place = before + __popc(kept_set[word] & (bit - 1));
  for (int w = 0; w < word; ++w) place += __popc(kept_set[w]);
  const bool kept = kept_set[word] & bit;
  if (kept && place < job.limit) {
    job.kept[place] = job.ranked[job.start + i];
    job.output[place] = job.ranked[job.start + i].index;
  }
  if (i == kChunk - 1) job.progress->kept = place + kept < job.limit ? place + kept : job.limit;
}

// Greedy NMS, a block of candidates at a time. It is compiled once for each instruction set; portable.cpp
// describes the primitives that it needs, and nms.cpp has its plain twin.
//
// For each block, in order of score: index it, and let the boxes kept so far strike out what they overlap. Then take
// the survivors a few dozen at a time: find what each overlaps, settle which are kept, and let those strike out later
// ones. It stops at the limit, and memory is linear.

// Each of these builds on the ones before. They have no include guards: each instruction set gets a copy.
#include "lanes.h"
#include "scans.h"
#include "bins.h"
#include "block.h"
#include "pairs.h"

class Suppressor {
 public:
  Suppressor(const Candidates& candidates, float threshold, int64_t limit, int64_t* output)
      : candidates_(candidates), threshold_(threshold), limit_(limit), output_(output),
        bins_(candidates, std::min(candidates.count, 3 * limit), threshold),
        kept_corners_(new Corners[limit]), kept_cells_(new Cell[limit]) {}

  int64_t run() {
    for (int64_t start = 0, size = kBlockSize; start < candidates_.count && kept_ < limit_;) {
      size = std::min(size, candidates_.count - start);
      const int64_t found = visit_block(start, size);
      start += size;
      // No more than should suffice, at this block's rate and with half to spare.
      size = std::min<int64_t>(kBlockSize, ((limit_ - kept_) * size * 3 / (2 * found + 1) / kLanes + 2) * kLanes);
    }
    return kept_;
  }

 private:
  static constexpr int kContenders = 63;  // a bit of one integer for each, and one to spare

  // Returns how many of the block's boxes it kept.
  int visit_block(int64_t start, int size) {
    block_.load(candidates_, start, size, bins_);
    for (int row = 0; row < kRows; ++row)
      store(alive_ + row * kLanes, Bits(Ints(lane_numbers()) < size - row * kLanes) & 1u << row);
    for (int64_t first = 0; first < kept_; first += kBatch) strike_out(first, std::min<int64_t>(kBatch, kept_ - first));

    std::memset(turn_, kContenders, sizeof turn_);
    uint32_t places[kBlockSize + kLanes];
    int row = 0;
    for (int64_t total = kept_; row * kLanes < size && total < limit_;) {
      // The tests of a contender that loses are wasted, and the first few boxes often strike out most others.
      const int room = std::min<int64_t>(kContenders, total + kLanes);
      int count = 0;
      while (row * kLanes < size && count + kLanes <= room) count += list_alive(row++, places + count);
      total += settle(places, count);
    }

    int found = 0;
    for (int settled = 0; settled < row; ++settled) found += list_alive(settled, places + found);
    found = std::min<int64_t>(found, limit_ - kept_);
    keep(start, places, found);
    return found;
  }

  // Writes the places of a row's living boxes, and returns how many.
  int list_alive(int row, uint32_t* places) const {
    const uint32_t lanes = nonzero_lanes(load(alive_ + row * kLanes));
    store(places, pack_lanes(lane_numbers() + row * kLanes, lanes));
    return count_lanes(lanes);
  }

  Set alive() const {
    Set set = {};
    for (const uint32_t* row = alive_; row < alive_ + kBlockSize; row += 4 * kLanes)
      set |= (load(row) | load(row + kLanes)) | (load(row + 2 * kLanes) | load(row + 3 * kLanes));
    return set;
  }

  // By a batch of the boxes that earlier blocks kept.
  void strike_out(int64_t first, int count) {
    const auto suspects_of = [this, cells = &kept_cells_[first], among = alive()](uint32_t i) {
      return Suspects{i, among & block_.reaching(cells[i])};
    };
    pairs_.find(count, suspects_of, &kept_corners_[first], block_.corners, threshold_);
    for (const Pair pair : pairs_) alive_[pair.suspect()] = 0;
  }

  // The contenders are the next boxes of the block that no kept box overlaps. Returns how many of them stay alive.
  int settle(const uint32_t* places, int count) {
    const auto suspects_of = [this, places, among = alive()](int i) {
      const uint32_t place = places[i];
      turn_[place] = i;
      return Suspects{place, among & set_after(place) & block_.reaching(block_.cells[place])};
    };
    pairs_.find(count, suspects_of, block_.corners, block_.corners, threshold_);

    uint64_t beats[kContenders + 1], beaten = 0;  // sets of contenders, by turn
    for (int i = 0; i <= kContenders; i += kLanes / 2) store(beats + i, Bits{});
    for (const Pair pair : pairs_) beats[turn_[pair.owner()]] |= uint64_t{1} << turn_[pair.suspect()];
    // This line is the greedy choice, and all that must happen in order.
    for (int i = 0; i < count; ++i) beaten |= beats[i] & unless(beaten >> i & 1);
    for (const Pair pair : pairs_) alive_[pair.suspect()] &= ~unless(beaten >> turn_[pair.owner()] & 1);
    return count - __builtin_popcountll(beaten << 1);  // without the spare bit
  }

  // Every bit, or none.
  static uint64_t unless(uint64_t bit) { return bit - 1; }

  void keep(int64_t start, const uint32_t* places, int count) {
    const Candidates candidates = candidates_;
    const Corners* block = block_.corners;
    Corners* corners = &kept_corners_[kept_];
    Cell* cells = &kept_cells_[kept_];
    int64_t* output = output_ + kept_;
    for (int i = 0; i < count; ++i) {
      const uint32_t place = places[i];
      corners[i] = block[place], cells[i] = block_.cells[place], output[i] = candidates.index(start + place);
    }
    kept_ += count;
  }

  const Candidates candidates_;
  const float threshold_;
  const int64_t limit_;
  int64_t* const output_;
  const Bins bins_;
  const std::unique_ptr<Corners[]> kept_corners_;
  const std::unique_ptr<Cell[]> kept_cells_;
  int64_t kept_ = 0;

  alignas(Bits) uint32_t alive_[kBlockSize];  // for each box of the block its bit in a set, or 0 once it is struck out
  uint8_t turn_[kBlockSize];                  // its number among the contenders, or kContenders until it is one
  Block block_;
  Pairs pairs_;
};

int64_t suppress(const Candidates& candidates, float threshold, int64_t limit, int64_t* kept) {
  return std::make_unique<Suppressor>(candidates, threshold, std::min(limit, candidates.count), kept)->run();
}

// A block of candidates, in rows of eight, laid out for vector tests. Part of greedy.h.
#include "overlap.h"

using Row = uint8_t;                          // a bit for each box of a row
using Rows = decltype(occupied_rows(Set{}));  // a bit for each row of a block

constexpr int kLanes = sizeof(Floats) / sizeof(float);
constexpr int kRowSize = 8;
constexpr int kRows = sizeof(Set);
constexpr int kBlockSize = kRows * kRowSize;

inline Floats splat(float value) { return value - Floats{}; }

// One value for each box of a block, readable singly or a vector at a time.
template <class Scalar, class Vector>
union Column {
  Scalar at[kBlockSize];
  Vector vectors[kBlockSize / kLanes];
};

struct Block {
  int size;
  bool grouped;
  Box<Column<float, Floats>> boxes;
  Column<int32_t, Ints> group_low, group_high;  // in halves, to be as wide as the coordinates

  // Fills whole rows. The boxes after `size` have no area, so they overlap nothing.
  void load(const Problem& problem, const uint32_t* indices, int count) {
    size = count;
    grouped = problem.groups != nullptr;
    const int padded = rows() * kRowSize;
    float corners[kBlockSize][4];
    for (int i = 0; i < count; ++i) std::memcpy(corners[i], problem.boxes + 4 * size_t{indices[i]}, 16);
    std::memset(corners + count, 0, (padded - count) * sizeof corners[0]);
    for (int i = 0; i < padded; ++i) {
      const Box<float> box = make_box(corners[i][0], corners[i][1], corners[i][2], corners[i][3]);
      boxes.x1.at[i] = box.x1, boxes.y1.at[i] = box.y1, boxes.x2.at[i] = box.x2, boxes.y2.at[i] = box.y2;
      boxes.area.at[i] = box.area;
    }
    for (int i = 0; grouped && i < padded; ++i) {
      const int64_t group = i < count ? problem.groups[indices[i]] : 0;
      group_low.at[i] = int32_t(group), group_high.at[i] = int32_t(group >> 32);
    }
  }

  int rows() const { return (size + kRowSize - 1) / kRowSize; }
  int vectors() const { return rows() * (kRowSize / kLanes); }

  Box<float> box(int i) const {
    return {boxes.x1.at[i], boxes.y1.at[i], boxes.x2.at[i], boxes.y2.at[i], boxes.area.at[i]};
  }

  Box<Floats> vector(size_t v) const {
    return {boxes.x1.vectors[v], boxes.y1.vectors[v], boxes.x2.vectors[v], boxes.y2.vectors[v],
            boxes.area.vectors[v]};
  }

  // The exact test of one box against a row.
  Row overlapped(size_t row, const Box<float>& box, int64_t group, Floats threshold) const {
    const Box<Floats> copies = {splat(box.x1), splat(box.y1), splat(box.x2), splat(box.y2), splat(box.area)};
    uint32_t hits = 0;
    for (int lane = 0; lane < kRowSize; lane += kLanes) {
      const size_t v = row * (kRowSize / kLanes) + lane / kLanes;
      uint32_t found = true_lanes(overlaps(copies, vector(v), threshold));
      if (grouped) {
        const Ints differs = (group_low.vectors[v] ^ int32_t(group)) | (group_high.vectors[v] ^ int32_t(group >> 32));
        found &= true_lanes(differs == 0);
      }
      hits |= found << lane;
    }
    return hits;
  }
};

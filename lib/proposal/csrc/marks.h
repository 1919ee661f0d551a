// Every pair of boxes that overlaps, found through the index of greedy.h. Each instruction set gets a copy.

class Marker {
 public:
  Marker(const Candidates& boxes, const int64_t* groups, float threshold, int64_t words, uint64_t* rows)
      : boxes_(boxes), groups_(groups), threshold_(threshold), words_(words), rows_(rows),
        bins_(boxes, boxes.count, threshold), cells_(new Cell[boxes.count]) {}

  void run() {
    for (int64_t start = 0; start < boxes_.count; start += kBlockSize) {
      const int size = std::min<int64_t>(kBlockSize, boxes_.count - start);
      block_.load(boxes_, start, size, bins_);
      std::copy_n(block_.cells, size, &cells_[start]);
      const Set members = size == kBlockSize ? ~Set{} : ~set_after(size - 1);
      for (int64_t first = 0; first < start + size; first += kBatch)
        mark(first, std::min<int64_t>(kBatch, start + size - first), start, members);
    }
  }

 private:
  // The pairs of a batch of boxes with those of the block that come after them.
  void mark(int64_t first, int count, int64_t start, Set members) {
    const auto suspects_of = [&](uint32_t i) {
      const Set later = first < start ? members : members & set_after(first + i - start);
      return Suspects{i, later & block_.reaching(cells_[first + i])};
    };
    pairs_.find(count, suspects_of, reinterpret_cast<const Corners*>(boxes_.corners(first)), block_.corners, threshold_);
    const int64_t* const groups = groups_;
    const int64_t words = words_;
    uint64_t* const rows = rows_;
    for (const Pair pair : pairs_) {
      const uint64_t a = first + pair.owner(), b = start + pair.suspect();
      const uint64_t bit = !groups || groups[a] == groups[b];
      rows[a * words + b / 64] |= bit << b % 64;
      rows[b * words + a / 64] |= bit << a % 64;
    }
  }

  const Candidates boxes_;
  const int64_t* const groups_;
  const float threshold_;
  const int64_t words_;
  uint64_t* const rows_;
  const Bins bins_;
  const std::unique_ptr<Cell[]> cells_;
  Block block_;
  Pairs pairs_;
};

void mark_overlaps(const Candidates& boxes, const int64_t* groups, float threshold, int64_t words, uint64_t* rows) {
  std::make_unique<Marker>(boxes, groups, threshold, words, rows)->run();
}

// A block of candidates, indexed to say which of them one box could suppress. Part of greedy.h.
//
// For each bin of each axis, the index holds the set of boxes whose reach covers that bin. Overlap is mutual, so a
// box's suspects are what the sets of its four bins share.

// For each number of kCount binary digits, the set of boxes whose own number is below it.
template <int kCount>
struct Below {
  Set of[(1 << kCount) + 1];

  // digits[d] is the set of boxes whose number has digit d.
  explicit Below(const Set* digits) {
    of[0] = Set{}, of[1] = ~Set{};
    for (int digit = 0, half = 1; digit < kCount; ++digit, half *= 2)
      for (int n = 1; n <= half; ++n) of[half + n] = of[n] | ~digits[digit], of[n] &= ~digits[digit];
  }
};

class Block {
 public:
  const Corners* corners;  // in whole rows: the input itself, or else a copy
  alignas(Bits) Cell cells[kBlockSize];

  void load(const Candidates& candidates, int64_t start, int size, const Bins& bins) {
    const int rows = (size + kLanes - 1) / kLanes;
    corners = reinterpret_cast<const Corners*>(candidates.corners(start));
    if (candidates.order || size % kLanes) {
      for (int i = 0; i < size; ++i) std::memcpy(&copies_[i], candidates.corners(start + i), sizeof(Corners));
      std::fill(copies_ + size, copies_ + rows * kLanes, Corners{});
      corners = copies_;
    }
    Bits first[kRows], last[kRows];
    for (int row = 0; row < rows; ++row) {
      const Box<Floats> box = gather([at = corners + row * kLanes](int i) { return at[i].at; });
      const Position position(box);
      const Reach reach = bins.reach(box, position);
      store(cells + row * kLanes, bins.cell(position));
      first[row] = reach.first, last[row] = reach.last;
    }
    for (int row = rows; row < kRows; ++row) first[row] = last[row] = Bits{};
    transpose_bits(first), transpose_bits(last);  // now, for each binary digit of a cell, the set of boxes that have it
    index<kCentreX>(first, last), index<kCentreY>(first, last), index<kArea>(first, last), index<kAspect>(first, last);
  }

  // The boxes whose reach holds this cell.
  Set reaching(Cell cell) const {
    Set found = ~Set{};
    for (int axis = 0; axis < kAxes; ++axis) found &= covering_[axis][cell >> 8 * axis & 255];
    return found;
  }

 private:
  // Compares a bin's high digits and then its three low ones, so that each set costs one write.
  template <int kAxis>
  void index(const Set* first, const Set* last) {
    constexpr int kHigh = kBinBits[kAxis] - 3;
    const Below<3> first_low(first + 8 * kAxis), last_low(last + 8 * kAxis);
    const Below<kHigh> first_high(first + 8 * kAxis + 3), last_high(last + 8 * kAxis + 3);
    for (int high = 0; high < 1 << kHigh; ++high) {
      for (int low = 0; low < 8; ++low) {
        const Set begun = first_high.of[high] | (first_high.of[high + 1] & first_low.of[low + 1]);
        const Set ended = last_high.of[high] | (last_high.of[high + 1] & last_low.of[low]);
        covering_[kAxis][8 * high + low] = begun & ~ended;
      }
    }
  }

  Corners copies_[kBlockSize];
  Set covering_[kAxes][1 << kBinBits[0]];
};

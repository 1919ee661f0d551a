// An index that says which boxes of a block one box could suppress. Part of greedy.h.
//
// If two boxes have an IoU above t, then on each of four axes one lies within a known reach of the other:
//
//   centre x, y   at most (1/t - 1) / 2 of the side apart: 0.214 at t = 0.7
//   area          a ratio of at most 1/t
//   aspect        a ratio of at most ((1 + 1/t) / 2)^2
//
// Each axis is cut into bins, and the index holds the set of boxes below each bin. Those within reach are then
// the difference of two sets, and the suspects are what the four differences share.
//
// The index only saves work. It may name too many boxes, since the exact test follows, but never too few.

enum { kCentreX, kCentreY, kArea, kAspect, kAxes };
constexpr int kBins = 128;

// A float's bits are close to its logarithm and, which is what matters, never fall as it grows.
inline Floats rough_log(Floats positive) { return __builtin_convertvector(Ints(positive), Floats); }

struct Position {
  Floats on[kAxes];

  explicit Position(const Box<Floats>& b)
      : on{0.5f * b.x1 + 0.5f * b.x2, 0.5f * b.y1 + 0.5f * b.y2, b.area, (b.x2 - b.x1) / (b.y2 - b.y1)} {}

  // Ratios matter for area and aspect, so their bins are spaced by logarithm.
  static Floats spaced(int axis, Floats value) { return axis < kArea ? value : rough_log(value); }
};

// The bins that a box reaches, as [first, end), in bytes from the start of an axis's sets.
struct Reach {
  uint16_t first[kAxes], end[kAxes];
};

class Index {
 public:
  // Spreads the bins over a sample. A poor sample costs only time: what lies outside falls in the end bins.
  Index(const Block& sample, float threshold) : threshold_(threshold) {
    for (int axis = 0; axis < kAxes; ++axis) {
      const Floats infinity = splat(std::numeric_limits<float>::infinity());
      Floats low = infinity, high = -infinity;
      for (int v = 0; v < sample.vectors(); ++v) {
        const Box<Floats> box = sample.vector(v);
        const Floats value = Position::spaced(axis, Position(box).on[axis]);
        low = box.area > 0 ? smaller(value, low) : low;
        high = box.area > 0 ? larger(value, high) : high;
      }
      float lowest = low[0], highest = high[0];
      for (int i = 1; i < kLanes; ++i) lowest = smaller(low[i], lowest), highest = larger(high[i], highest);
      origin_[axis] = lowest;
      scale_[axis] = highest > lowest ? kBins / (highest - lowest) : 0;
    }
  }

  void build(const Block& block) {
    Column<int32_t, Ints> bins[kAxes];
    for (int v = 0; v < block.vectors(); ++v) {
      const Box<Floats> box = block.vector(v);
      const Position position(box);
      for (int axis = 0; axis < kAxes; ++axis) bins[axis].vectors[v] = bin(axis, position.on[axis]);
      measure_reach(v, box, position);
    }
    std::memset(below_, 0, sizeof below_);
    // Rows vary fastest, so that one write never waits for the one before.
    const int rows = block.rows();
    for (int lane = 0; lane < kRowSize; ++lane)
      for (int row = 0; row < rows; ++row)
        for (int axis = 0; axis < kAxes; ++axis)
          below_[axis][bins[axis].at[row * kRowSize + lane] + 1][row] |= 1 << lane;
    for (auto& sets : below_)
      for (int bin = 1; bin <= kBins; ++bin) sets[bin] |= sets[bin - 1];

    if (!block.grouped) return;
    std::memset(of_group_, 0, sizeof of_group_);
    for (int lane = 0; lane < kRowSize; ++lane)
      for (int row = 0; row < rows; ++row)
        of_group_[uint8_t(block.group_low.at[row * kRowSize + lane]) % kBins][row] |= 1 << lane;
  }

  // The reach of the indexed block's i-th box. It holds for later blocks too, since the bins stay the same.
  Reach reach(int i) const {
    Reach reach;
    for (int axis = 0; axis < kAxes; ++axis) reach.first[axis] = first_[axis].at[i], reach.end[axis] = end_[axis].at[i];
    return reach;
  }

  Set within(const Reach& reach) const {
    Set found = ~Set{};
    for (int axis = 0; axis < kAxes; ++axis) {
      const char* sets = reinterpret_cast<const char*>(below_[axis]);
      found &= *reinterpret_cast<const Set*>(sets + reach.end[axis]) &
               ~*reinterpret_cast<const Set*>(sets + reach.first[axis]);
    }
    return found;
  }

  // The boxes of this group, and of any that shares its bin.
  Set of_group(int64_t group) const { return of_group_[uint8_t(group) % kBins]; }

 private:
  // Never falls as the value grows, so a value within a range has its bin within the range's bins.
  Ints bin(int axis, Floats value) const {
    const Floats scaled = (Position::spaced(axis, value) - origin_[axis]) * scale_[axis];
    return __builtin_convertvector(smaller(larger(scaled, Floats{}), splat(kBins - 1)), Ints);  // NaN gives 0
  }

  void measure_reach(int v, const Box<Floats>& box, const Position& position) {
    // The bounds are for real numbers. A float32 IoU is off by less than 1e-6 of itself, and the margin of 1e-3
    // covers that, provided that nothing underflows. Where something might, the box reaches every bin.
    const float most = 1.001f / larger(threshold_, 1e-3f);
    const Floats sides[] = {box.x2 - box.x1, box.y2 - box.y1};
    const Ints bounded = (smaller(sides[0], sides[1]) > 1e-9f) & (larger(sides[0], sides[1]) < 1e9f) &
                         (splat(threshold_) >= 1e-3f);
    for (int axis = 0; axis < kAxes; ++axis) {
      const Floats value = position.on[axis];
      Floats low, high;
      if (axis < kArea) {
        const Floats rounding = 1e-6f * larger(value, -value);  // of the centre itself
        const Floats distance = sides[axis] * ((most - 1) / 2) + rounding;
        low = value - distance, high = value + distance;
      } else {
        const float ratio = axis == kArea ? most : (1 + most) * (1 + most) / 4;
        low = value * (1 / ratio), high = value * ratio;
      }
      const Ints first = bounded & bin(axis, low);
      const Ints last = bounded ? bin(axis, high) : Ints{} + (kBins - 1);
      first_[axis].vectors[v] = first * int{sizeof(Set)};
      end_[axis].vectors[v] = (box.area > 0) & (last + 1) * int{sizeof(Set)};  // no area, no reach
    }
  }

  float threshold_, origin_[kAxes], scale_[kAxes];
  Set below_[kAxes][kBins + 1], of_group_[kBins];
  Column<int32_t, Ints> first_[kAxes], end_[kAxes];
};

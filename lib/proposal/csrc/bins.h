// Where a box lies on four axes, and how far from there it could suppress another. Part of greedy.h.
//
// If two boxes have an IoU above t, then on each axis one lies within a known reach of the other:
//
//   centre x, y   at most (1/t - 1) / 2 of the side apart: 0.214 at t = 0.7
//   area          a ratio of at most 1/t
//   aspect        a ratio of at most ((1 + 1/t) / 2)^2
//
// This only saves work. A reach may hold too many boxes, since the exact test follows, but never too few.

enum { kCentreX, kCentreY, kArea, kAspect, kAxes };
constexpr int kBinBits[kAxes] = {7, 7, 6, 5};  // few enough for the index to stay in the first cache

// A float's bits are close to its logarithm and, which is what matters, never fall as it grows.
inline Floats rough_log(Floats positive) { return __builtin_convertvector(Ints(positive), Floats); }

struct Position {
  Floats on[kAxes];

  explicit Position(const Box<Floats>& b)
      : on{0.5f * b.x1 + 0.5f * b.x2, 0.5f * b.y1 + 0.5f * b.y2, b.area, (b.x2 - b.x1) / (b.y2 - b.y1)} {}

  // Ratios matter for area and aspect, so their bins are spaced by logarithm.
  static Floats spaced(int axis, Floats value) { return axis < kArea ? value : rough_log(value); }
};

// A bin on each axis, a byte for each.
using Cell = uint32_t;

// The cells at the two corners of a box's reach.
struct Reach {
  Bits first, last;
};

class Bins {
 public:
  // Spreads the bins over a sample of the first `among` candidates. A poor sample costs only time: what lies outside
  // falls in the end bins.
  Bins(const Candidates& candidates, int64_t among, float threshold) : threshold_(threshold) {
    Floats sample[kAxes][kVectors];
    for (int v = 0; v < kVectors; ++v) {
      const Box<Floats> box = gather([&](int i) { return candidates.corners(among * (v * kLanes + i) / kSampleSize); });
      const Position position(box);
      for (int axis = 0; axis < kAxes; ++axis)
        sample[axis][v] = box.area > 0 ? Position::spaced(axis, position.on[axis]) : splat(kInfinity);
    }
    for (int axis = 0; axis < kAxes; ++axis) spread(axis, sample[axis]);
  }

  Bits cell(const Position& position) const {
    Bits cell = {};
    for (int axis = 0; axis < kAxes; ++axis) cell |= bin(axis, position.on[axis]) << 8 * axis;
    return cell;
  }

  Reach reach(const Box<Floats>& box, const Position& position) const {
    // The bounds are for real numbers. A float32 IoU is off by less than 1e-6 of itself, and the margin of 1e-3
    // covers that, provided that nothing underflows. Where something might, the box reaches every bin.
    const float most = 1.001f / larger(threshold_, 1e-3f);
    const Floats sides[] = {box.x2 - box.x1, box.y2 - box.y1};
    const Ints bounded = (smaller(sides[0], sides[1]) > (threshold_ >= 1e-3f ? 1e-9f : kInfinity)) &
                         (larger(sides[0], sides[1]) < 1e9f);
    Bits first = {}, last = {};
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
      first |= bin(axis, low) << 8 * axis, last |= bin(axis, high) << 8 * axis;
    }
    const Bits beyond = box.area > 0 ? Bits{} : ~Bits{};  // without area it reaches from the last bin to the first
    return {bounded ? first : beyond, bounded ? last : ~beyond};
  }

 private:
  static constexpr int kSampleSize = 32, kVectors = kSampleSize / kLanes;
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  // Never falls as the value grows, so a value within a range has its bin within the range's bins.
  Bits bin(int axis, Floats value) const {
    const Floats scaled = (Position::spaced(axis, value) - origin_[axis]) * scale_[axis];
    const Floats last = splat((1 << kBinBits[axis]) - 1);
    return Bits(__builtin_convertvector(smaller(larger(scaled, Floats{}), last), Ints));  // NaN gives 0
  }

  // Leaves out what lies far beyond the quartiles: one stray box would squeeze all the others into a single bin.
  // An infinity stands for a box without area.
  void spread(int axis, const Floats* sample) {
    Ints below[kVectors] = {};  // for each value, how many are smaller
    int size = 0;
    for (int i = 0; i < kSampleSize; ++i) {
      const float other = sample[i / kLanes][i % kLanes];
      for (int v = 0; v < kVectors; ++v) below[v] = other < sample[v] ? below[v] + 1 : below[v];
    }
    for (int v = 0; v < kVectors; ++v) size += count_lanes(nonzero_lanes(Bits(sample[v] < kInfinity)));
    // The largest of sign * value, over the chosen values.
    const auto most = [&](float sign, auto chosen) {
      Floats found = splat(-kInfinity);
      for (int v = 0; v < kVectors; ++v) found = chosen(v) ? larger(sign * sample[v], found) : found;
      for (int half = kLanes / 2; half > 0; half /= 2)
        for (int i = 0; i < half; ++i) found[i] = larger(found[i], found[i + half]);
      return found[0];
    };
    const float lower = most(1, [&](int v) { return below[v] <= size / 4; });
    const float upper = most(1, [&](int v) { return below[v] <= size * 3 / 4; });
    const float fence = 8 * (upper - lower);
    const float lowest = -most(-1, [&](int v) { return sample[v] >= lower - fence; });
    const float highest = most(1, [&](int v) { return sample[v] <= upper + fence; });
    origin_[axis] = lowest;
    scale_[axis] = highest > lowest ? (1 << kBinBits[axis]) / (highest - lowest) : 0;
  }

  float threshold_, origin_[kAxes], scale_[kAxes];
};

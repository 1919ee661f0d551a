// The passes over all of the input. Part of greedy.h.

bool all_finite(const float* values, int64_t count) {
  // An infinity or a NaN has every bit of its exponent set, so adding one to that carries into the sign.
  const auto carry = [](auto bits) { return (bits & 0x7f800000) + 0x00800000; };
  const auto one = [&](int64_t i) {
    uint32_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    return carry(bits);
  };
  uint32_t ends = 0;
  Bits middle = {};
  int64_t i = 0;
  for (; i < count && uintptr_t(values + i) % sizeof(Bits); ++i) ends |= one(i);  // aligned loads are faster
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) middle |= carry(load(values + i)) | carry(load(values + i + kLanes));
  for (; i < count; ++i) ends |= one(i);
  return !nonzero_lanes((middle | ends) >> 31);
}

bool all_proper(const float* boxes, int64_t count) {
  // As unsigned bits, a side that is negative or not finite is larger than any other.
  Bits largest = {};
  int64_t row = 0;
  for (; row + kLanes / 2 <= count; row += kLanes / 2) {
    const Floats a = Floats(load(boxes + 4 * row)), b = Floats(load(boxes + 4 * row + kLanes));
    const Bits sides = Bits(zip_high(a, b) - zip_low(a, b));
    largest = sides > largest ? sides : largest;
  }
  // So is -0, and a side that overflows. Neither is a fault.
  if (nonzero_lanes(Bits(largest >= 0x7f800000))) row = 0;
  for (; row < count; ++row) {
    const float* box = boxes + 4 * row;
    for (int axis = 0; axis < 2; ++axis)
      if (!(std::isfinite(box[axis]) && std::isfinite(box[axis + 2]) && box[axis] <= box[axis + 2])) return false;
  }
  return true;
}

bool is_sorted(const float* scores, int64_t count) {
  int32_t rises = 0;
  for (int64_t i = 1; i < count; ++i) rises += scores[i] > scores[i - 1];
  return rises == 0;
}

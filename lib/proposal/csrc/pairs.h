// From sets of suspects to the pairs of boxes that do overlap. Part of greedy.h.
//
// A box has a few suspects or none, unpredictably, and a wrong guess at a branch costs several exact tests.
// So each stage writes whole vectors to a list and advances by the lanes that count, and no branch depends on a box.

constexpr int kBatch = 128;  // the most boxes whose suspects are tested together

// A box of the batch and one of the block, each as its offset in an array of Corners.
struct Pair {
  uint16_t suspect_offset, owner_offset;

  int suspect() const { return suspect_offset / sizeof(Corners); }
  int owner() const { return owner_offset / sizeof(Corners); }
};

// One box of a batch, and the set of the block's boxes to test it against.
struct Suspects {
  uint32_t owner;
  Set set;
};

class Pairs {
 public:
  // Finds the pairs that overlap, in no useful order. `suspects_of(i)` gives the Suspects of the batch's i-th box.
  template <class SuspectsOf>
  void find(int count, SuspectsOf suspects_of, const Corners* owners, const Corners* block, float threshold) {
    size_ = test(list_bits(list_words(count, suspects_of)), owners, block, threshold);
  }

  const Pair* begin() const { return pairs_; }
  const Pair* end() const { return pairs_ + size_; }

 private:
  static constexpr uint32_t kNextSuspect = sizeof(Corners), kNextOwner = kNextSuspect << 16;

  // Lists the lanes of the sets that are not empty, each with the pair that its lowest bit would stand for.
  template <class SuspectsOf>
  size_t list_words(int count, SuspectsOf suspects_of) {
    size_t words = 0;
    int sets = 0;
    for (int i = 0; i < count; ++i) {
      const Suspects suspects = suspects_of(i);
      sets_[sets] = suspects.set, owners_[sets] = suspects.owner * kNextOwner;
      // In the smallest blocks most sets are empty. In larger ones it does not pay to ask.
      sets += kLanes > 4 || nonzero_lanes(suspects.set) != 0;
    }
    for (int i = 0; i < sets; ++i) words += put_words(words, sets_[i], lane_numbers() * kNextSuspect + owners_[i]);
    return words;
  }

  // Writes the words that are not 0, with their origins, and returns how many.
  size_t put_words(size_t at, Bits words, Bits origins) {
    const uint32_t lanes = nonzero_lanes(words);
    store(words_ + at, pack_lanes(words, lanes));
    store(origins_ + at, pack_lanes(origins, lanes));
    return count_lanes(lanes);
  }

  // Each round lists a pair for the lowest bit of every word, and keeps the words that have more.
  size_t list_bits(size_t words) {
    size_t pairs = 0;
    while (words) {
      size_t left = 0;
      for (size_t i = 0; i < words; i += kLanes) {
        const Bits word = Ints(lane_numbers()) < int(words - i) ? load(words_ + i) : Bits{};
        const Bits origins = load(origins_ + i);
        // As a float, a lone bit has its number in the exponent.
        const Bits exponent = Bits(__builtin_convertvector(Ints(word & -word), Floats)) >> 23 & 255;
        store(pairs_ + pairs + i, origins + (exponent - 127) * (kLanes * kNextSuspect));
        left += put_words(left, word & (word - 1), origins);
      }
      pairs += words, words = left;
    }
    return pairs;
  }

  // The exact test. It moves the pairs that overlap to the front, and returns how many.
  size_t test(size_t count, const Corners* owners, const Corners* block, float threshold) {
    store(pairs_ + count, Bits{});  // the last vector must point at boxes too
    const auto at = [](const Corners* boxes, size_t offset) {
      return reinterpret_cast<const float*>(reinterpret_cast<const char*>(boxes) + offset);
    };
    for (size_t start = 0; start < count; start += kLanes) {
      const Pair* pairs = pairs_ + start;
      const Box<Floats> owner = gather([&](int i) { return at(owners, pairs[i].owner_offset); });
      const Box<Floats> suspect = gather([&](int i) { return at(block, pairs[i].suspect_offset); });
      hits_[start / kLanes] = nonzero_lanes(Bits(overlaps(owner, suspect, splat(threshold))));
    }
    if (count % kLanes) hits_[count / kLanes] &= (1u << count % kLanes) - 1;
    size_t found = 0;
    for (size_t start = 0; start < count; start += kLanes) {
      const uint32_t lanes = hits_[start / kLanes];
      store(pairs_ + found, pack_lanes(load(pairs_ + start), lanes));
      found += count_lanes(lanes);
    }
    return found;
  }

  alignas(Bits) uint32_t words_[kBatch * kLanes + kLanes], origins_[kBatch * kLanes + kLanes];
  alignas(Bits) Pair pairs_[kBatch * kBlockSize + kLanes];
  uint16_t hits_[kBatch * kRows];
  Set sets_[kBatch];
  uint32_t owners_[kBatch];
  size_t size_;
};

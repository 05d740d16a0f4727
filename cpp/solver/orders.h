// Orders for first fit.
#pragma once

#include "arena.h"
#include "budget.h"

namespace snugfit {

using Order = std::vector<int>;

// An order in a few choices: one class of items goes before the rest, and each is sorted by its own key.
struct Recipe {
  enum Class { kSpanning, kLarge, kLongAndSmall, kClasses };
  enum Key {
    kSizeThenTime,
    kSizeThenLength,
    kSizeThenPeak,
    kArea,
    kLength,
    kPeakThenLength,
    kPeakThenSize,
    kTime,
    kKeys
  };

  Class leaders = kSpanning;
  Key leader_key = kSizeThenTime, other_key = kSizeThenTime;
  int size_shift = 0;    // large is more than the peak load, halved so many times
  int length_shift = 0;  // long is more than the number of sections, halved so many times
  double noise = 0;
  bool easy_last = false;  // items with ample room go last, so that a bad order shows early
  bool backward = false;   // what ends last counts as earliest

  // The first few are the classic orders; later ones are random.
  static Recipe numbered(int number, Random& random);
  static constexpr int kByLength = 3, kClassics = 5;
  Recipe varied(Random& random) const;
};

class Orders {
 public:
  explicit Orders(const Arena& arena) : arena_(arena) {}
  Order make(const Recipe& recipe, Random& random, Budget& budget);

 private:
  void find_peaks();

  const Arena& arena_;
  std::vector<Bytes> peaks_;  // by item: the highest load among its sections
  Bytes peak_ = 0;
};

}  // namespace snugfit

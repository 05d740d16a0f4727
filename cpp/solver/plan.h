// A choice of banks, and the packing of one bank once its requests are chosen.
#pragma once

#include <optional>

#include "packing.h"

namespace snugfit {

constexpr int kNoBank = -1;

struct Plan {
  std::vector<int> banks;  // by request
  Offsets offsets;         // kNone where the bank is so large that the offset can be chosen later

  bool complete() const { return std::find(banks.begin(), banks.end(), kNoBank) == banks.end(); }
  std::vector<int> members(int bank) const;
  // By bank. Of two plans, the one whose list compares greater is better.
  std::vector<Bytes> traffic(const Problem& problem) const;
};

// The plan that the hints describe, if every request has one and they are valid.
std::optional<Plan> plan_from_hints(const Problem& problem, Budget& budget);

// Like pack(), for the given requests of a problem; `options.start` and the answer are in their order. If two of their
// pins collide, the height and the bound are beyond any capacity.
Packed pack_bank(const Problem& problem, int bank, const std::vector<int>& members, PackOptions options,
                 Budget& budget);

}  // namespace snugfit

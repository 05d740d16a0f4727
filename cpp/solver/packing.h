// Packs one bank: takes the arena apart where that loses nothing, and lowers whichever part is highest.
#pragma once

#include <functional>

#include "arena.h"
#include "budget.h"
#include "rules.h"

namespace snugfit {

struct PackOptions {
  Bytes enough = 0;  // stop at this height even if a lower one may exist
  Bytes floor = 0;   // a bound known to the caller: what lies lower gains nothing
  Offsets start;     // a valid plan to beat, or empty
  Rules rules;
  int threads = 1;
  std::uint64_t seed = 0;
  std::function<void(Bytes, Bytes)> report;  // gets the height and the bound
};

struct Packed {
  Offsets offsets;  // free of overlap, but perhaps above the capacity
  Bytes height = 0;
  Bytes bound = 0;
};

// Makes a first plan whatever the budget.
Packed pack(const Arena& arena, const PackOptions& options, Budget& budget);

}  // namespace snugfit

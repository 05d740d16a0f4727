// Raises the bound by showing that a short stretch of time, taken alone, cannot meet a target.
#pragma once

#include "arena.h"
#include "budget.h"
#include "rules.h"

namespace snugfit {

// Looks at a stretch around `section`, for a time that grows with `patience`.
bool refute_near(const Arena& arena, int section, Bytes target, std::int64_t patience, Rules rules, Random& random,
                 Budget& budget);

}  // namespace snugfit

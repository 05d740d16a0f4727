// The check that every plan passes before it is returned. It works on the uses as they were given, and shares no
// code with the search.
#pragma once

#include <optional>
#include <utility>

#include "problem.h"

namespace snugfit {

// The indices of two uses of different owners that share a byte at some time.
std::optional<std::pair<int, int>> find_overlap(const std::vector<Use>& uses);

}  // namespace snugfit

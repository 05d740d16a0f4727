// Solves a whole problem.
#pragma once

#include <optional>
#include <utility>

#include "budget.h"
#include "problem.h"

namespace snugfit {

struct Options {
  double seconds = 1e300;
  std::int64_t effort = 1000000;  // in thousands of units of work
  int threads = 1;
  bool minimize = true;
  unsigned disabled = 0;  // bits of Rule
};

// A time at which the requests that only `banks` can take need more than those have.
struct Overload {
  std::int64_t time;
  Bytes need, room;
  std::vector<int> banks;
  std::vector<std::pair<int, Bytes>> live;  // requests, and their bytes in use
};

struct Result {
  bool found = false;
  bool proven = false;  // optimal if found, and otherwise impossible
  Bytes bound = 0;      // on the sum of heights
  std::vector<int> banks;
  Offsets offsets;
  std::vector<int> tight_banks;  // without a plan: the banks that were too small
  std::optional<Overload> overload;
  std::optional<int> misfit;     // a request that none of its banks could hold even alone
  std::optional<Bytes> least;    // if one bank failed with requests that no other can take: it needs at least this
  std::optional<Bytes> nearest;  // and this much is enough
};

// Gets the best sum of heights so far (or kNone) and the bound; returns false to stop the search.
using Poll = std::function<bool(Bytes, Bytes)>;

Result solve(Problem problem, const Options& options, const Poll& poll = {});

}  // namespace snugfit

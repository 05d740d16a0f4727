// The pruning rules and stages that tests can switch off. None of them changes what the optimum is.
#pragma once

namespace snugfit {

enum Rule : unsigned {
  kSectionLoad = 1 << 0,   // what is left of a section must fit above the lowest offset that any of it can take
  kSupport = 1 << 1,       // a postponed item lies on top of another
  kHoles = 1 << 2,         // the place that a postponed item gave up may not stay empty
  kSymmetry = 1 << 3,      // items of one shape are tried in one order only
  kSpanning = 1 << 4,      // an item that outlives all others goes at the bottom
  kSplitting = 1 << 5,     // items that never meet are solved apart
  kUpperLoad = 1 << 6,     // all that must lie above the item just placed must fit there
  kHeuristics = 1 << 7,    // everything but the first plan and the complete searches
  kStacking = 1 << 8,      // the bottom-up search, which leaves all to the pairwise one
  kTrafficBound = 1 << 9,  // banks are chosen only in ways that could beat the best traffic so far
  kRelaxation = 1 << 10,   // what a stretch of time cannot do alone, the whole cannot do
};

struct Rules {
  unsigned disabled = 0;
  bool operator[](Rule rule) const { return (disabled & rule) == 0; }
};

}  // namespace snugfit

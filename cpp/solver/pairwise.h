// The search that is complete for every shape: finds two pieces that collide and tries each beneath the other.
// It is far slower than the Stacker, and runs only on small arenas or stretches of time that are not stackable.
#pragma once

#include "arena.h"
#include "budget.h"

namespace snugfit {

class Pairwise {
 public:
  static bool suits(const Arena& arena);

  Pairwise(const Arena& arena, Budget& budget);
  Outcome attempt(Bytes target, Random& random, Budget& budget);
  const Offsets& offsets() const { return offsets_; }

 private:
  // Two pieces that meet in time. They are apart if b's offset is `a_below` or more above a's, or the reverse.
  struct Pair {
    int a, b;
    Bytes a_below, b_below;
    double weight = 1;  // grows each time neither order works
  };
  struct Lift {
    int upper;
    Bytes by;
  };

  Outcome solve(int depth, Random& random, Budget& budget);
  bool settle(int lower, Budget& budget);

  std::vector<Positions> positions_;
  std::vector<Bytes> sizes_;
  std::vector<Pair> pairs_;
  std::vector<std::vector<Lift>> lifts_;  // by item: the orders chosen so far
  Offsets offsets_;                       // the lowest that keep those orders
  std::vector<int> moved_;
  Bytes target_ = 0;
};

}  // namespace snugfit

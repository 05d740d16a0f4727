// Lowers a plan one stretch of time after another: frees the items around its highest point, and stacks them again
// among the rest. This brings the Stacker to arenas that are too large to search whole.
#pragma once

#include <optional>

#include "arena.h"
#include "budget.h"
#include "rules.h"

namespace snugfit {

class Repairer {
 public:
  Repairer(const Arena& arena, Rules rules) : arena_(arena), rules_(rules), step_(arena.height_step()) {}

  // Whether it needs a plan to start from: it has none, or has failed on this one too often.
  bool stuck() const { return offsets_.empty() || failures_ > kPatience; }
  void restart(Offsets offsets);
  void step(Bytes goal, Random& random, Budget& budget);

  const Offsets& offsets() const { return offsets_; }
  Bytes height() const { return height_; }

 private:
  static constexpr int kPatience = 24;

  std::optional<Offsets> solve(const Arena& window, Bytes target, Random& random, Budget& budget) const;
  std::vector<int> choose_free(int highest, Random& random) const;
  Arena arena_around(const std::vector<int>& free, Bytes target) const;

  const Arena& arena_;
  const Rules rules_;
  const Bytes step_;
  Offsets offsets_;
  Bytes height_ = 0;
  int failures_ = 0;
};

}  // namespace snugfit

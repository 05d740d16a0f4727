// Lowers one connected arena by letting several methods take turns. A method that succeeds gets more turns.
#pragma once

#include <array>
#include <memory>

#include "greedy.h"
#include "pairwise.h"
#include "repair.h"
#include "stacker.h"

namespace snugfit {

class Portfolio {
 public:
  // Starts from a valid plan, which may be above the capacity.
  Portfolio(const Arena& arena, Offsets offsets, Rules rules);

  // One short turn toward `goal`, which is at least the bound and below the height.
  void step(Bytes goal, Random& random, Budget& budget);
  void offer(const Offsets& offsets);
  void learn_from(const Portfolio& other);

  const Offsets& offsets() const { return offsets_; }
  Bytes height() const { return height_; }
  Bytes bound() const { return bound_; }

 private:
  enum Method { kReorder, kAimAtGoal, kAimBetween, kRepair, kRefute, kProve, kMethods };

  Method next_method() const;
  Bytes target_between(Bytes goal, Random& random) const;
  void stack(Method method, Bytes target, Random& random, Budget& budget);
  void repair(Bytes goal, Random& random, Budget& budget);
  void refute(Bytes goal, Random& random, Budget& budget);
  void prove(Random& random, Budget& budget);
  void rule_out(Bytes target);

  const Arena& arena_;
  const Rules rules_;
  const Bytes step_;
  const bool stackable_;
  Offsets offsets_;
  Bytes height_, bound_;
  Bytes beyond_stacking_ = kNone;  // the Stacker has exhausted this target
  std::array<int, kMethods> shares_{};
  std::array<Work, kMethods> spent_{};
  std::array<Luby, kMethods> lengths_{};
  int repairs_begun_ = 0;
  Reorderer reorderer_;
  Repairer repairer_;
  std::unique_ptr<Stacker> stacker_;
  std::unique_ptr<Pairwise> pairwise_;
};

}  // namespace snugfit

// First fit: each item in turn takes the lowest offset that is free. All depends on the order.
#pragma once

#include <optional>

#include "orders.h"

namespace snugfit {

// Nothing if an item ends above `ceiling`, or the budget ends first.
std::optional<Offsets> first_fit(const Arena& arena, const Order& order, Bytes ceiling, Budget& budget);
// If the budget ends first, the remaining items go on top.
Offsets first_fit(const Arena& arena, const Order& order, Budget& budget);

// Repeats first fit, each time varying one of the best orders so far or moving forward the items that it left too high.
class Reorderer {
 public:
  explicit Reorderer(const Arena& arena) : arena_(arena), orders_(arena) {}
  std::optional<Offsets> step(Bytes goal, Random& random, Budget& budget);
  // A plan from a new order, which is not kept.
  std::optional<Offsets> sample(int recipe, Random& random, Budget& budget) {
    return first_fit(arena_, orders_.make(Recipe::numbered(recipe, random), random, budget), kUnlimited, budget);
  }

 private:
  struct Line {
    Recipe recipe;
    Order order;
    Offsets offsets;
    Bytes height = 0;
    int stale = 0;  // steps since it last got lower
  };
  Order promote(const Line& line, Bytes goal, Random& random) const;

  const Arena& arena_;
  Orders orders_;
  std::vector<Line> lines_;
  int recipe_ = 1;  // the first plan has used recipe 0
};

}  // namespace snugfit

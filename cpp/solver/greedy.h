// First fit: each item in turn takes the lowest offset that is free. All depends on the order.
#pragma once

#include <optional>

#include "arena.h"
#include "budget.h"

namespace snugfit {

using Order = std::vector<int>;

enum class WhenLate { kGiveUp, kPileUp };

// If the budget ends first, either there is no plan or the remaining items go on top.
std::optional<Offsets> first_fit(const Arena& arena, const Order& order, Budget& budget,
                                 WhenLate when_late = WhenLate::kGiveUp);

// The first kFixedOrders recipes are the classic orders; later ones are random blends of size and duration.
constexpr int kFixedOrders = 7;
Order make_order(const Arena& arena, int recipe, Random& random, Budget& budget);

// Repeats first fit, each time moving forward the items that ended up too high.
class Reorderer {
 public:
  explicit Reorderer(const Arena& arena) : arena_(arena) {}
  std::optional<Offsets> step(Bytes goal, Random& random, Budget& budget);

 private:
  struct Line {
    Order order;
    Offsets offsets;
    Bytes height = 0;
    int stale = 0;  // steps since it last got lower
  };
  Order promote(const Line& line, Bytes goal, Random& random) const;

  const Arena& arena_;
  std::vector<Line> lines_;
  int recipe_ = 1;  // the first plan has used recipe 0
};

}  // namespace snugfit

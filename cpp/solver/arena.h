// The problem of one bank.
#pragma once

#include "budget.h"
#include "problem.h"

namespace snugfit {

struct Arena {
  Bank bank;
  std::vector<Item> items;       // free to move; each has at least one piece
  std::vector<Piece> obstacles;  // of items that stay where they are
  int sections = 0;

  // Drops the sections that no item uses or that add nothing to a neighbour.
  void compress();

  Bytes height(const Offsets& offsets) const;
  // One of those that reach that height.
  int highest_item(const Offsets& offsets, Random& random) const;
  // No plan is lower.
  Bytes bound() const;
  // Every piece begins at a multiple of this, so each wastes the bytes up to the next multiple.
  Bytes granule() const;
  // The lowest height is a multiple of this.
  Bytes height_step() const;
  // Whether every plan can be built by dropping its items from above, one after another. Shapes that interlock, or
  // have holes, can be placed in ways that cannot.
  bool stackable() const;
  std::size_t piece_count() const;
};

// The offsets at which one item is on its grid and clear of obstacles and reserved ranges.
class Positions {
 public:
  Positions(const Arena& arena, const Item& item);

  Bytes lowest_from(Bytes offset) const {
    offset = grid_.round_up(offset);
    if (forbidden_.empty()) return offset;
    for (auto range = first_above(forbidden_, offset); range != forbidden_.end() && range->start <= offset; ++range) {
      offset = grid_.round_up(std::max(offset, range->stop));
    }
    return offset;
  }

 private:
  Grid grid_;
  std::vector<Range> forbidden_;
};

enum class Outcome { kFound, kExhausted, kUndecided };

}  // namespace snugfit

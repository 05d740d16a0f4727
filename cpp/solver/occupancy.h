// Which bytes of a bank are taken when, without storing pairs of items.
#pragma once

#include "budget.h"
#include "problem.h"

namespace snugfit {

// A segment tree over sections whose nodes hold merged byte ranges.
class Occupancy {
 public:
  // All pieces must begin at multiples of `granule`. The slivers below those count as taken, so that ranges merge.
  Occupancy(const Bank& bank, int sections, Bytes granule = 1);

  void take(const Piece& piece, Budget& budget);
  void take(const Item& item, Bytes offset, Budget& budget) {
    for (const Piece& piece : item.pieces) take(piece.shifted(offset), budget);
  }
  // The lowest offset from `from` up at which the item fits; or, once that exceeds `give_up`, some offset that does
  // too.
  Bytes lowest_fit(const Item& item, const Grid& grid, Bytes from, Bytes give_up, Budget& budget);
  // The lowest offset that is above all that the item meets. It takes no search.
  Bytes on_top(const Item& item);

 private:
  using Ranges = std::vector<Range>;
  struct Node {
    Ranges throughout;  // of pieces stored here, which cover all the node's sections
    Ranges anywhere;    // of pieces stored here or below
  };
  // Walks one node's ranges upward on behalf of one piece.
  struct Cursor {
    const Range *next, *end;
    Bytes start, stop;
  };

  template <class Whole, class Partial>
  void visit(const Piece& piece, Whole whole, Partial partial);

  const Bank& bank_;
  const Grid padding_;
  int leaves_ = 1;
  std::vector<Node> nodes_;
  std::vector<Cursor> cursors_;
};

}  // namespace snugfit

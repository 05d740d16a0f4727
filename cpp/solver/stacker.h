// The bottom-up search: builds a plan under a target height by dropping items one after another.
//
// Each unplaced item has a floor, the lowest offset it can still take. A step chooses an item with a lowest floor and
// tries two things: it is placed there, and all that it meets goes above it; or it is postponed until something has
// been placed beneath it. The choice starts at the section that has failed most of late.
#pragma once

#include "arena.h"
#include "budget.h"
#include "rules.h"

namespace snugfit {

class Stacker {
 public:
  // Whether the arena is small enough for this search's depth and tables.
  static bool suits(const Arena& arena);

  Stacker(const Arena& arena, Rules rules, Budget& budget);

  // One run, with a new ranking of the items, that gives up after `failures` dead ends. Later runs learn from it.
  // kExhausted rules the target out only if the arena is stackable.
  Outcome attempt(Bytes target, std::int64_t failures, Random& random, Budget& budget);
  Offsets offsets() const;

 private:
  static constexpr Bytes kPlaced = INT64_MAX / 2;  // the floor of an item that has been placed
  static constexpr Bytes kApart = -kPlaced;        // the rise between items that never meet

  struct Block {
    int first, last;
    Bytes floor = 0;
    Bytes forgone = kNone;  // if postponed: the offset that it did not take
    Bytes top = 0;          // if it is one rectangle on its offset: that rectangle's padded height; otherwise 0
    Bytes size = 0;
    Bytes lead = 0;  // added to the floor when choosing, so that what could nest beneath it goes first
    int rank = 0;
    int support = 0;  // if postponed: the block last seen to be able to carry it
  };
  struct Entry {
    int block;
    Bytes start;
  };
  struct Section {
    Bytes unplaced = 0;
    Entry witness{};    // last seen to be able to go low enough
    double weight = 0;  // grows with each failure here
  };
  // Blocks order_[begin, end), which lie in sections [first, last).
  struct Group {
    int begin, end, first, last;
  };

  void rank(Random& random);
  Outcome solve_apart(int begin, int end);
  Outcome solve(const Group& group);
  int spanning_block(const Group& group) const;
  int choose(const Group& group);
  void place(int block, const Group& rest);
  void postpone(int block, const Group& group);

  bool supports_hold(const Group& group);
  bool sections_fit(const Group& group);
  bool upper_load_fits(const Group& group, Bytes level);
  // The highest level from which `need` bytes of a section still fit under the target.
  Bytes ceiling(int section, Bytes need) const {
    return taken_.empty() ? padded_target_ - need : ceiling_among_obstacles(section, need);
  }
  Bytes ceiling_among_obstacles(int section, Bytes need) const;
  void blame(int section);

  // How far above `lower`'s offset that of `upper` must be, for `upper` to lie on top.
  Bytes rise(int lower, int upper) {
    const Block &a = blocks_[lower], &b = blocks_[upper];
    if (a.last <= b.first || b.last <= a.first) return kApart;
    return a.top && b.top ? a.top : shaped_rise(items_[lower], items_[upper]);
  }
  Bytes shaped_rise(const Item& lower, const Item& upper);
  bool raise(int block, Bytes floor);
  void set(Bytes& cell, Bytes value) {
    trail_.emplace_back(&cell, cell);
    cell = value;
  }
  void undo(std::size_t mark);

  const Rules rules_;
  const Grid padding_;
  std::vector<int> original_;  // by block: its index in the arena. Blocks are ordered by time.
  std::vector<Item> items_;    // by block, with padded pieces
  std::vector<Positions> positions_;
  std::vector<Block> blocks_;
  std::vector<double> areas_, peaks_, undersides_;  // by block, for ranking
  std::vector<Section> sections_;
  std::vector<std::vector<Entry>> entries_;  // by section
  std::vector<std::vector<Range>> taken_;    // by section: obstacles and reserved ranges; empty if there are none
  Bytes highest_taken_ = 0;
  bool solid_ = true;  // every item is
  Bytes common_alignment_ = 1;

  std::vector<int> order_;
  Offsets offsets_;
  std::vector<std::pair<Bytes*, Bytes>> trail_;
  std::vector<Bytes> steps_;
  std::vector<std::pair<double, Group>> groups_;
  Bytes target_ = 0, padded_target_ = 0;
  bool overflowed_ = false;
  double blame_ = 1;
  std::int64_t failures_left_ = 0;
  int attempts_ = 0;
  Budget* budget_ = nullptr;
};

}  // namespace snugfit

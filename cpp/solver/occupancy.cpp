#include "occupancy.h"

namespace snugfit {
namespace {

void insert(std::vector<Range>& ranges, Range range) {
  const auto begin = std::partition_point(ranges.begin(), ranges.end(), [&](Range r) { return r.stop < range.start; });
  auto end = begin;
  for (; end != ranges.end() && end->start <= range.stop; ++end) {
    range = {std::min(range.start, end->start), std::max(range.stop, end->stop)};
  }
  if (begin == end) {
    ranges.insert(begin, range);
  } else {
    *begin = range;
    ranges.erase(begin + 1, end);
  }
}

}  // namespace

Occupancy::Occupancy(const Bank& bank, int sections, Bytes granule) : bank_(bank), padding_{granule, 0} {
  while (leaves_ < sections) leaves_ *= 2;
  nodes_.resize(2 * leaves_);
}

// Calls `whole` on the largest nodes within the piece's sections, and `partial` on the nodes above those.
template <class Whole, class Partial>
void Occupancy::visit(const Piece& piece, Whole whole, Partial partial) {
  const int first = piece.first + leaves_, last = piece.last + leaves_;
  for (int left = first, right = last; left < right; left /= 2, right /= 2) {
    if (left & 1) whole(nodes_[left++]);
    if (right & 1) whole(nodes_[--right]);
  }
  for (int level = 1; first >> level; ++level) {
    const int inner = (1 << level) - 1;
    if (first & inner) partial(nodes_[first >> level]);
    if ((last & inner) && (!(first & inner) || first >> level != last >> level)) partial(nodes_[last >> level]);
  }
}

void Occupancy::take(const Piece& piece, Budget& budget) {
  const auto add = [&](Ranges& ranges) {
    insert(ranges, {piece.start, padding_.round_up(piece.stop)});
    budget.spend(24 + count(ranges) / 16);
  };
  const auto whole = [&](Node& node) {
    add(node.throughout);
    add(node.anywhere);
  };
  visit(piece, whole, [&](Node& node) { add(node.anywhere); });
}

Bytes Occupancy::lowest_fit(const Item& item, const Grid& grid, Bytes from, Bytes give_up, Budget& budget) {
  cursors_.clear();
  for (const Piece& piece : item.pieces) {
    const auto watch = [&](const Ranges& ranges) {
      if (ranges.empty()) return;
      const auto passed = from > 0 ? first_above(ranges, from + piece.start) - ranges.begin() : 0;
      cursors_.push_back({ranges.data() + passed, ranges.data() + ranges.size(), piece.start, piece.stop});
    };
    visit(piece, [&](Node& node) { watch(node.anywhere); }, [&](Node& node) { watch(node.throughout); });
  }
  Work steps = 20 * count(item.pieces);
  Bytes offset = bank_.lowest_allowed(item.size, grid, from);
  for (bool moved = true; moved && offset <= give_up;) {
    moved = false;
    for (std::size_t i = 0; i < cursors_.size(); ++steps) {
      Cursor& cursor = cursors_[i];
      for (; cursor.next != cursor.end && cursor.next->start < offset + cursor.stop; ++cursor.next, ++steps) {
        if (cursor.next->stop <= offset + cursor.start) continue;
        offset = bank_.lowest_allowed(item.size, grid, cursor.next->stop - cursor.start);
        moved = true;
      }
      if (cursor.next != cursor.end) {
        ++i;
      } else {
        cursor = cursors_.back();
        cursors_.pop_back();
      }
    }
  }
  budget.spend(4 * steps);
  return offset;
}

Bytes Occupancy::on_top(const Item& item) {
  Bytes offset = 0;
  for (const Piece& piece : item.pieces) {
    const auto clear = [&](const Ranges& ranges) {
      if (!ranges.empty()) offset = std::max(offset, ranges.back().stop - piece.start);
    };
    visit(piece, [&](Node& node) { clear(node.anywhere); }, [&](Node& node) { clear(node.throughout); });
  }
  return bank_.lowest_allowed(item.size, item.grid, offset);
}

}  // namespace snugfit

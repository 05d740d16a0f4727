// The problem as the search sees it.
//
//   bytes                      An item is a rigid shape that slides up and down. Its pieces are the
//     ^        +-----+         rectangles in use; they never overlap, and other items may fill the rest.
//     |   +----+  b  |
//     |   | a  |     |  +---+  Time is cut into sections: only the moments at which a new set of
//     |   +----+-----+  | c |  pieces is live together are kept.
//     +-------------------------> sections
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace snugfit {

using Bytes = std::int64_t;
using Offsets = std::vector<Bytes>;

constexpr Bytes kNone = -1;
constexpr Bytes kUnlimited = Bytes{1} << 61;
constexpr std::size_t kMostPieces = 8000000;  // about a gigabyte of search; it also keeps counts well within an int

template <class Container>
int count(const Container& container) {
  return static_cast<int>(container.size());
}

struct Range {
  Bytes start, stop;
};

// Of ranges that are ascending and apart, the first that ends above `offset`.
inline std::vector<Range>::const_iterator first_above(const std::vector<Range>& ranges, Bytes offset) {
  return std::partition_point(ranges.begin(), ranges.end(), [&](const Range& range) { return range.stop <= offset; });
}

// Bytes [start, stop) during times [lower, upper), as the caller gave them.
struct Use {
  std::int64_t owner, lower, upper;
  Bytes start, stop;
};

// Bytes [start, stop) during sections [first, last).
struct Piece {
  int first, last;
  Bytes start, stop;

  bool meets(const Piece& other) const { return first < other.last && other.first < last; }
  Piece shifted(Bytes offset) const { return {first, last, start + offset, stop + offset}; }
};

// The offsets that leave `phase` when divided by `alignment`.
struct Grid {
  Bytes alignment = 1, phase = 0;

  Bytes round_up(Bytes offset) const {
    if ((alignment & (alignment - 1)) == 0) return offset + ((phase - offset) & (alignment - 1));
    const Bytes rest = (phase - offset) % alignment;
    return offset + (rest < 0 ? rest + alignment : rest);
  }
};

struct Item {
  Bytes size = 0;
  Grid grid;
  std::vector<Piece> pieces;  // ordered by time, then by bytes

  int first() const { return pieces.empty() ? 0 : pieces.front().first; }
  int last() const { return pieces.empty() ? 0 : pieces.back().last; }
  double area() const;
  // The first piece that is live in `section` or later.
  auto first_piece_after(int section) const {
    return std::partition_point(pieces.begin(), pieces.end(),
                                [&](const Piece& piece) { return piece.last <= section; });
  }
  // Every piece begins at the item's first byte.
  bool flat() const;
  // One range of bytes per section, each overlapping the one before.
  bool connected() const;
  // Nothing can pass through it, and it uses its first and its last byte.
  bool solid() const;
  // One rectangle, all of it in use.
  bool plain() const { return pieces.size() == 1 && pieces[0].start == 0 && pieces[0].stop == size; }
};

struct Bank {
  Bytes capacity = kUnlimited;
  std::vector<Range> reserved;  // ascending and apart

  // The lowest offset from `offset` up that is on the item's grid and keeps all its extent off reserved ranges.
  Bytes lowest_allowed(Bytes size, const Grid& grid, Bytes offset) const {
    offset = grid.round_up(offset);
    if (size == 0) return offset;
    for (auto range = first_above(reserved, offset); range != reserved.end() && range->start < offset + size; ++range) {
      if (offset < range->stop) offset = grid.round_up(range->stop);
    }
    return offset;
  }
  Bytes usable() const;
  // The lowest height under which `bytes` are not reserved.
  Bytes height_holding(Bytes bytes) const;
};

struct Berth {
  int bank;
  Grid grid;
};

// An item that has not yet been given a bank.
struct Request {
  Item item;
  Bytes pin = kNone, hint = kNone, traffic = 0;
  std::vector<Berth> berths;  // fastest first

  const Berth* berth_in(int bank) const;
};

struct Problem {
  std::vector<Request> requests;
  std::vector<Bank> banks;
  std::vector<std::int64_t> times;  // by section: a time at which all its pieces are live

  int sections() const { return count(times); }
};

// Gives each request the pieces that its uses add up to, and sorts and merges the reserved ranges.
// Throws std::length_error if the pieces are too many: n uses of one request can add up to n * n.
Problem make_problem(std::vector<Request> requests, std::vector<Use> uses, std::vector<Bank> banks);

// Sorts ranges, drops empty ones and joins those that touch.
void merge_ranges(std::vector<Range>& ranges);

// Bytes in use by section, added piece by piece.
class Load {
 public:
  explicit Load(int sections) : steps_(sections + 1) {}
  void add(const std::vector<Piece>& pieces, const Grid& padding = {});
  std::vector<Bytes> by_section() const;
  Bytes peak() const;

 private:
  std::vector<Bytes> steps_;
};

}  // namespace snugfit

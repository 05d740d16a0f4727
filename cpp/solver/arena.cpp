#include "arena.h"

#include <numeric>

namespace snugfit {

void Arena::compress() {
  int low = sections, high = 0;
  for (const Item& item : items) low = std::min(low, item.first()), high = std::max(high, item.last());
  high = std::max(low, high);
  const auto outside = [&](const Piece& piece) { return piece.last <= low || high <= piece.first || low == high; };
  obstacles.erase(std::remove_if(obstacles.begin(), obstacles.end(), outside), obstacles.end());
  const auto each_piece = [&](auto action) {
    for (Item& item : items) std::for_each(item.pieces.begin(), item.pieces.end(), action);
    std::for_each(obstacles.begin(), obstacles.end(), action);
  };

  std::vector<char> begins(high - low + 1), ends(high - low + 1);
  each_piece([&](Piece& piece) {
    begins[piece.first = std::max(piece.first, low) - low] = true;
    ends[piece.last = std::min(piece.last, high) - low] = true;
  });
  std::vector<int> renumbered(begins.size());
  sections = 0;
  bool growing = false;
  for (std::size_t edge = 0; edge < begins.size(); ++edge) {
    if (growing && ends[edge]) ++sections, growing = false;
    renumbered[edge] = sections;
    growing |= begins[edge] != 0;
  }
  each_piece([&](Piece& piece) { piece.first = renumbered[piece.first], piece.last = renumbered[piece.last]; });
}

Bytes Arena::height(const Offsets& offsets) const {
  Bytes height = 0;
  for (int i = 0; i < count(items); ++i) height = std::max(height, offsets[i] + items[i].size);
  return height;
}

int Arena::highest_item(const Offsets& offsets, Random& random) const {
  const Bytes top = height(offsets);
  int highest = 0;
  for (int index = 0, ties = 0; index < count(items); ++index) {
    if (offsets[index] + items[index].size == top && random.below(++ties) == 0) highest = index;
  }
  return highest;
}

Bytes Arena::bound() const {
  const Grid padding{granule(), 0};
  Load plain(sections), padded(sections);
  Bytes bound = 0;
  for (const Item& item : items) {
    plain.add(item.pieces);
    padded.add(item.pieces, padding);
    bound = std::max(bound, bank.lowest_allowed(item.size, item.grid, 0) + item.size);
  }
  bound = std::max(bound, bank.height_holding(plain.peak()));

  // Only the topmost piece of a section can do without its padding.
  constexpr int kSectionsTried = 8;
  std::vector<Bytes> load = padded.by_section();
  for (int tried = 0; tried < kSectionsTried; ++tried) {
    const auto top = std::max_element(load.begin(), load.end());
    if (top == load.end() || *top <= bound) break;
    const int section = static_cast<int>(top - load.begin());
    Bytes spared = 0;
    for (const Item& item : items) {
      for (auto piece = item.first_piece_after(section); piece != item.pieces.end() && piece->first <= section;
           ++piece) {
        spared = std::max(spared, padding.round_up(piece->stop) - piece->stop);
      }
    }
    bound = std::max(bound, *top - spared);
    *top = 0;
  }
  return bound;
}

Bytes Arena::granule() const {
  Bytes granule = 0;
  for (const Item& item : items) {
    granule = std::gcd(granule, std::gcd(item.grid.alignment, item.grid.phase));
    for (const Piece& piece : item.pieces) granule = std::gcd(granule, piece.start);
    if (granule == 1) return 1;
  }
  for (const Piece& piece : obstacles) granule = std::gcd(granule, piece.start);
  for (const Range& range : bank.reserved) granule = std::gcd(granule, range.start);
  return std::max<Bytes>(granule, 1);
}

Bytes Arena::height_step() const {
  Bytes step = 0;
  for (const Item& item : items) {
    step = std::gcd(step, std::gcd(item.size, item.grid.phase));
    for (const Piece& piece : item.pieces) step = std::gcd(step, std::gcd(piece.start, piece.stop));
  }
  for (const Piece& piece : obstacles) step = std::gcd(step, piece.stop);
  for (const Range& range : bank.reserved) step = std::gcd(step, range.stop);
  for (const Item& item : items) {
    if (step % item.grid.alignment != 0 && item.grid.alignment % step != 0) return 1;
  }
  return std::max<Bytes>(step, 1);
}

// Shapes with a flat underside can be dropped in the order of their offsets. Connected shapes with one range of
// bytes per section each contain a curve from their first time to their last; such curves never cross, so "lies
// above" has no cycle among them.
bool Arena::stackable() const {
  return std::all_of(items.begin(), items.end(), [](const Item& item) { return item.flat(); }) ||
         std::all_of(items.begin(), items.end(), [](const Item& item) { return item.connected(); });
}

std::size_t Arena::piece_count() const {
  std::size_t pieces = obstacles.size();
  for (const Item& item : items) pieces += item.pieces.size();
  return pieces;
}

Positions::Positions(const Arena& arena, const Item& item) : grid_(item.grid) {
  for (const Range& range : arena.bank.reserved) forbidden_.push_back({range.start - item.size + 1, range.stop});
  const Piece span{item.first(), item.last(), 0, 0};
  for (const Piece& obstacle : arena.obstacles) {
    if (!obstacle.meets(span)) continue;
    for (auto piece = item.first_piece_after(obstacle.first);
         piece != item.pieces.end() && piece->first < obstacle.last; ++piece) {
      forbidden_.push_back({obstacle.start - piece->stop + 1, obstacle.stop - piece->start});
    }
  }
  merge_ranges(forbidden_);
}

}  // namespace snugfit

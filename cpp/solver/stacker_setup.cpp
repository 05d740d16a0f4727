// The Stacker's tables, and the ranking that each of its runs begins with.
#include <numeric>

#include "stacker.h"

namespace snugfit {

bool Stacker::suits(const Arena& arena) {
  constexpr int kMaxItems = 1200;  // each is two frames of recursion
  constexpr std::int64_t kMaxCells = 2000000;
  if (count(arena.items) > kMaxItems) return false;
  std::int64_t cells = std::int64_t{arena.sections + count(arena.items)} * count(arena.bank.reserved);
  for (const Piece& piece : arena.obstacles) cells += piece.last - piece.first + count(arena.items) / 8;
  for (const Item& item : arena.items) {
    for (const Piece& piece : item.pieces) cells += piece.last - piece.first;
  }
  return cells <= kMaxCells;
}

Stacker::Stacker(const Arena& arena, Rules rules, Budget& budget)
    : rules_(rules),
      padding_{arena.granule(), 0},
      original_(arena.items.size()),
      sections_(arena.sections),
      entries_(arena.sections),
      order_(arena.items.size()),
      offsets_(arena.items.size()),
      steps_(arena.sections + 1) {
  std::iota(order_.begin(), order_.end(), 0);
  original_ = order_;
  std::stable_sort(original_.begin(), original_.end(),
                   [&](int a, int b) { return arena.items[a].first() < arena.items[b].first(); });
  Work cells = 0;
  for (const int index : original_) {
    Item item = arena.items[index];
    positions_.emplace_back(arena, item);
    solid_ &= item.solid();
    double underside = 0;
    for (Piece& piece : item.pieces) {
      underside = std::max(underside, static_cast<double>(piece.start));
      piece.stop = padding_.round_up(piece.stop);
      cells += piece.last - piece.first;
      for (int section = piece.first; section < piece.last; ++section) {
        entries_[section].push_back(sections_[section].witness = {count(blocks_), piece.start});
        sections_[section].unplaced += piece.stop - piece.start;
      }
    }
    const Bytes factor = item.grid.alignment / std::gcd(common_alignment_, item.grid.alignment);
    common_alignment_ = common_alignment_ > kUnlimited / factor ? kUnlimited : common_alignment_ * factor;
    Block block{item.first(), item.last()};
    block.size = item.size;
    block.top = item.pieces.size() == 1 && item.pieces[0].start == 0 ? item.pieces[0].stop : 0;
    blocks_.push_back(block);
    areas_.push_back(item.area());
    undersides_.push_back(underside);
    items_.push_back(std::move(item));
  }
  for (const Block& block : blocks_) {
    Bytes peak = 0;
    for (int section = block.first; section < block.last; ++section) peak = std::max(peak, sections_[section].unplaced);
    peaks_.push_back(static_cast<double>(peak));
  }
  if (!arena.obstacles.empty() || !arena.bank.reserved.empty()) taken_.assign(arena.sections, arena.bank.reserved);
  for (const Piece& piece : arena.obstacles) {
    for (int section = piece.first; section < piece.last; ++section)
      taken_[section].push_back({piece.start, piece.stop});
    cells += 4 * (piece.last - piece.first) + count(blocks_) / 2;
  }
  for (std::vector<Range>& ranges : taken_) {
    merge_ranges(ranges);
    if (!ranges.empty()) highest_taken_ = std::max(highest_taken_, ranges.back().stop);
  }
  budget.spend(8 * cells + 300 * (count(blocks_) + arena.sections));
}

// No one ranking is best everywhere, so they take turns, with noise.
void Stacker::rank(Random& random) {
  const int ranking = attempts_++ % 7;
  const double noise = attempts_ == 1 ? 0 : random.fraction();
  const bool nest_first = random.below(2) == 0;
  std::vector<std::pair<double, int>> keys;
  for (int index = 0; index < count(blocks_); ++index) {
    Block& block = blocks_[index];
    const double jitter = 1 + noise * random.fraction(), length = (block.last - block.first) * jitter;
    double key = length + static_cast<double>(block.size) / (static_cast<double>(target_) + 1);
    if (ranking == 1 || ranking == 4) key = peaks_[index] + length / (2 * count(sections_));
    if (ranking == 2) key = areas_[index] * length;
    if (ranking == 5) key = areas_[index] * jitter;
    keys.emplace_back(-key, index);
    block.lead = nest_first && !block.top ? static_cast<Bytes>(undersides_[index] * random.fraction()) : 0;
  }
  std::sort(keys.begin(), keys.end());
  for (int rank = 0; rank < count(keys); ++rank) blocks_[keys[rank].second].rank = rank;
  budget_->spend(80 * count(blocks_));
}

Offsets Stacker::offsets() const {
  Offsets offsets(offsets_.size());
  for (int block = 0; block < count(blocks_); ++block) offsets[original_[block]] = offsets_[block];
  return offsets;
}

}  // namespace snugfit

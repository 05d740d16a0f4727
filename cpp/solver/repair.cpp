#include "repair.h"

#include "pairwise.h"
#include "stacker.h"

namespace snugfit {

void Repairer::restart(Offsets offsets) {
  offsets_ = std::move(offsets);
  height_ = arena_.height(offsets_);
  failures_ = 0;
}

void Repairer::step(Bytes goal, Random& random, Budget& budget) {
  budget.spend(12 * count(arena_.items));
  const int highest = arena_.highest_item(offsets_, random);
  const Bytes cut = (height_ - goal) >> (failures_ == 0 || random.below(2) == 0 ? 0 : random.below(8));
  const Bytes target = height_ - std::max(step_, cut);
  const std::vector<int> free = choose_free(highest, random);
  ++failures_;
  if (free.empty()) return;
  const Arena window = arena_around(free, target);
  budget.spend(60 * static_cast<Work>(window.piece_count()));
  const std::optional<Offsets> found = solve(window, target, random, budget);
  if (!found) return;
  for (int i = 0; i < count(free); ++i) offsets_[free[i]] = (*found)[i];
  height_ = arena_.height(offsets_);
  failures_ = 0;
}

std::optional<Offsets> Repairer::solve(const Arena& window, Bytes target, Random& random, Budget& budget) const {
  if (!Stacker::suits(window)) return std::nullopt;
  Stacker stacker(window, rules_, budget);
  Outcome outcome = Outcome::kUndecided;
  for (int run = 0; run < 2 + failures_ / 4 && outcome == Outcome::kUndecided; ++run) {
    outcome = stacker.attempt(target, 30, random, budget);
  }
  if (outcome == Outcome::kFound) return stacker.offsets();
  // The Stacker puts nothing into a hole.
  if (window.stackable() || !Pairwise::suits(window)) return std::nullopt;
  Budget run = budget.at_most(200 * kMicrosecond);
  Pairwise pairwise(window, run);
  if (pairwise.attempt(target, random, run) == Outcome::kFound) return pairwise.offsets();
  return std::nullopt;
}

// The items within a stretch of time around the highest one. If they are too many, those that lie highest.
std::vector<int> Repairer::choose_free(int highest, Random& random) const {
  constexpr int kMostItems = 400;
  const Item& centre = arena_.items[highest];
  const int reach = (4 << random.below(std::min(2 + failures_ / 2, 8))) + (centre.last() - centre.first()) / 2;
  const int first = centre.first() - random.below(reach), last = centre.last() + random.below(reach);
  const int overhang = random.below(2 * reach);
  std::vector<int> free;
  for (int index = 0; index < count(arena_.items); ++index) {
    const int from = arena_.items[index].first(), to = arena_.items[index].last();
    if (from < last && first < to && first - overhang <= from && to <= last + overhang) free.push_back(index);
  }
  if (count(free) > 8 * kMostItems) return {};
  if (count(free) > kMostItems) {
    const auto top = [&](int index) { return offsets_[index] + arena_.items[index].size; };
    std::stable_sort(free.begin(), free.end(), [&](int a, int b) { return top(a) > top(b); });
    free.resize(kMostItems);
    std::sort(free.begin(), free.end());
  }
  return free;
}

Arena Repairer::arena_around(const std::vector<int>& free, Bytes target) const {
  Arena window{arena_.bank, {}, {}, arena_.sections};
  Piece span{arena_.sections, 0, 0, 0};
  for (const int index : free) {
    window.items.push_back(arena_.items[index]);
    span.first = std::min(span.first, arena_.items[index].first());
    span.last = std::max(span.last, arena_.items[index].last());
  }
  std::vector<Range> throughout;  // thousands of long-lived items merge into a few ranges
  const auto add = [&](const Piece& piece) {
    if (!piece.meets(span) || piece.start >= target) return;
    if (piece.first <= span.first && span.last <= piece.last) return throughout.push_back({piece.start, piece.stop});
    window.obstacles.push_back(piece);
  };
  std::for_each(arena_.obstacles.begin(), arena_.obstacles.end(), add);
  auto next_free = free.begin();
  for (int index = 0; index < count(arena_.items); ++index) {
    const Item& item = arena_.items[index];
    if (next_free != free.end() && *next_free == index) {
      ++next_free;
    } else if (item.first() < span.last && span.first < item.last()) {
      for (const Piece& piece : item.pieces) add(piece.shifted(offsets_[index]));
    }
  }
  merge_ranges(throughout);
  for (const Range& range : throughout) window.obstacles.push_back({span.first, span.last, range.start, range.stop});
  window.compress();
  return window;
}

}  // namespace snugfit

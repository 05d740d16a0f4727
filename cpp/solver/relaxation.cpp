#include "relaxation.h"

#include "pairwise.h"
#include "stacker.h"

namespace snugfit {

bool refute_near(const Arena& arena, int section, Bytes target, std::int64_t patience, Rules rules, Random& random,
                 Budget& budget) {
  constexpr int kMostItems = 100;
  const int reach = 2 << random.below(7);
  const int first = section - random.below(reach), last = section + 1 + random.below(reach);
  // Leaving out small items keeps the proof valid and makes it far shorter.
  const Bytes smallest = random.below(2) == 0 ? 0 : target >> (4 + random.below(8));
  Arena stretch{arena.bank, {}, arena.obstacles, arena.sections};
  budget.spend(1000 + 5 * count(arena.items) + 3 * count(arena.obstacles));
  for (const Item& item : arena.items) {
    if (item.last() <= first || last <= item.first() || item.size < smallest) continue;
    Item clipped{item.size, item.grid, {}};
    for (auto piece = item.first_piece_after(first); piece != item.pieces.end() && piece->first < last; ++piece) {
      clipped.pieces.push_back({std::max(piece->first, first), std::min(piece->last, last), piece->start, piece->stop});
    }
    if (!clipped.pieces.empty()) stretch.items.push_back(std::move(clipped));
    if (count(stretch.items) > kMostItems) return false;
  }
  stretch.compress();
  if (!stretch.stackable()) {
    Budget run = budget.at_most(100 * kMicrosecond * patience);
    return Pairwise::suits(stretch) && Pairwise(stretch, run).attempt(target, random, run) == Outcome::kExhausted;
  }
  if (!Stacker::suits(stretch)) return false;
  return Stacker(stretch, rules, budget).attempt(target, 200 * patience, random, budget) == Outcome::kExhausted;
}

}  // namespace snugfit

#include "pairwise.h"

namespace snugfit {

bool Pairwise::suits(const Arena& arena) { return count(arena.items) <= 40 && arena.piece_count() <= 400; }

Pairwise::Pairwise(const Arena& arena, Budget& budget) : lifts_(arena.items.size()), offsets_(arena.items.size()) {
  budget.spend(static_cast<Work>(arena.piece_count() * (arena.piece_count() + 20 * arena.items.size())));
  for (int a = 0; a < count(arena.items); ++a) {
    positions_.emplace_back(arena, arena.items[a]);
    sizes_.push_back(arena.items[a].size);
    for (int b = 0; b < a; ++b) {
      // The differences between b's offset and a's at which they collide.
      std::vector<Range> colliding;
      for (const Piece& of_a : arena.items[a].pieces) {
        for (const Piece& of_b : arena.items[b].pieces) {
          if (of_a.meets(of_b)) colliding.push_back({of_a.start - of_b.stop + 1, of_a.stop - of_b.start});
        }
      }
      merge_ranges(colliding);
      for (const Range& range : colliding) pairs_.push_back({a, b, range.stop, 1 - range.start});
    }
  }
}

Outcome Pairwise::attempt(Bytes target, Random& random, Budget& budget) {
  target_ = target;
  for (int item = 0; item < count(sizes_); ++item) {
    offsets_[item] = positions_[item].lowest_from(0);
    if (offsets_[item] + sizes_[item] > target) return Outcome::kExhausted;
  }
  return solve(0, random, budget);
}

Outcome Pairwise::solve(int depth, Random& random, Budget& budget) {
  constexpr int kMaxDepth = 1000;
  budget.spend(100 + 3 * count(pairs_));
  if (depth > kMaxDepth || budget.exhausted()) return Outcome::kUndecided;
  Pair* worst = nullptr;
  double worst_score = 0;
  for (Pair& pair : pairs_) {
    const Bytes difference = offsets_[pair.b] - offsets_[pair.a];
    const Bytes overlap = std::min(pair.a_below - difference, pair.b_below + difference);
    const double score = static_cast<double>(overlap) * pair.weight;
    if (score > worst_score) worst = &pair, worst_score = score;
  }
  if (!worst) return Outcome::kFound;

  const Offsets before = offsets_;
  const bool a_first = (before[worst->a] + worst->a_below + sizes_[worst->b] <=
                        before[worst->b] + worst->b_below + sizes_[worst->a]) != (random.below(8) == 0);
  for (const bool a_below : {a_first, !a_first}) {
    const int lower = a_below ? worst->a : worst->b;
    lifts_[lower].push_back(a_below ? Lift{worst->b, worst->a_below} : Lift{worst->a, worst->b_below});
    const Outcome outcome = settle(lower, budget) ? solve(depth + 1, random, budget) : Outcome::kExhausted;
    lifts_[lower].pop_back();
    if (outcome != Outcome::kExhausted) return outcome;
    offsets_ = before;
  }
  worst->weight += 1;
  return Outcome::kExhausted;
}

// Lifts all that lies on `lower`. False if that passes the target, as a cycle of orders does in the end.
bool Pairwise::settle(int lower, Budget& budget) {
  moved_.assign(1, lower);
  while (!moved_.empty() && !budget.exhausted()) {
    const int item = moved_.back();
    moved_.pop_back();
    budget.spend(10 + 5 * count(lifts_[item]));
    for (const auto [upper, by] : lifts_[item]) {
      if (offsets_[upper] >= offsets_[item] + by) continue;
      offsets_[upper] = positions_[upper].lowest_from(offsets_[item] + by);
      if (offsets_[upper] + sizes_[upper] > target_) return false;
      if (std::find(moved_.begin(), moved_.end(), upper) == moved_.end()) moved_.push_back(upper);
    }
  }
  return true;
}

}  // namespace snugfit

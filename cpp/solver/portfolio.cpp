#include "portfolio.h"

#include "relaxation.h"

namespace snugfit {

Portfolio::Portfolio(const Arena& arena, Offsets offsets, Rules rules)
    : arena_(arena),
      rules_(rules),
      step_(arena.height_step()),
      stackable_(arena.stackable() && rules[kStacking]),
      offsets_(std::move(offsets)),
      height_(arena.height(offsets_)),
      bound_(Grid{step_, 0}.round_up(arena.bound())),
      reorderer_(arena),
      repairer_(arena, rules) {
  const bool whole = rules[kStacking] && Stacker::suits(arena), provable = !stackable_ && Pairwise::suits(arena);
  shares_[kAimAtGoal] = shares_[kAimBetween] = whole ? 4 : 0;
  shares_[kProve] = provable ? 4 : 0;
  shares_[kReorder] = rules[kHeuristics] || !(whole || provable) ? (whole ? 1 : 8) : 0;
  shares_[kRepair] = rules[kHeuristics] && rules[kStacking] && count(arena.items) > 30 ? 4 : 0;
  shares_[kRefute] = rules[kRelaxation] && rules[kStacking] ? 2 : 0;
}

Portfolio::Method Portfolio::next_method() const {
  int best = -1;
  for (int method = 0; method < kMethods; ++method) {
    if (shares_[method] == 0) continue;
    if (best < 0 || spent_[method] / shares_[method] < spent_[best] / shares_[best]) best = method;
  }
  return best < 0 ? kReorder : static_cast<Method>(best);
}

void Portfolio::step(Bytes goal, Random& random, Budget& budget) {
  const Method method = next_method();
  const Work spent_before = budget.spent();
  const Bytes gap_before = height_ - bound_;
  budget.spend(200);
  switch (method) {
    case kAimAtGoal:
      stack(method, goal, random, budget);
      break;
    case kAimBetween:
      stack(method, target_between(goal, random), random, budget);
      break;
    case kRepair:
      repair(goal, random, budget);
      break;
    case kRefute:
      refute(goal, random, budget);
      break;
    case kProve:
      prove(random, budget);
      break;
    default:
      if (const auto offsets = reorderer_.step(goal, random, budget)) offer(*offsets);
  }
  spent_[method] += budget.spent() - spent_before;
  if (height_ - bound_ < gap_before) spent_[method] -= spent_[method] / 8;
}

Bytes Portfolio::target_between(Bytes goal, Random& random) const {
  if (height_ > arena_.bank.capacity && random.below(2) == 0) return std::max(goal, arena_.bank.capacity);
  const int halvings = 1 + random.below(7);
  return height_ - std::max<Bytes>(1, halvings == 7 ? 0 : (height_ - goal) >> halvings);
}

void Portfolio::stack(Method method, Bytes target, Random& random, Budget& budget) {
  constexpr int kFailuresPerRun = 50;
  if (!stacker_) stacker_ = std::make_unique<Stacker>(arena_, rules_, budget);
  target = std::max(target - target % step_, beyond_stacking_ + 1);
  if (target >= height_) {
    shares_[kAimAtGoal] = shares_[kAimBetween] = 0;
    return;
  }
  const Outcome outcome = stacker_->attempt(target, kFailuresPerRun * lengths_[method].next(), random, budget);
  if (outcome == Outcome::kFound) offer(stacker_->offsets());
  if (outcome != Outcome::kExhausted) return;
  beyond_stacking_ = Grid{step_, 0}.round_up(target + 1) - 1;
  if (stackable_) rule_out(target);
}

// Starts by turns from a new first fit and from the best plan, whose long-lived items may lie badly.
void Portfolio::repair(Bytes goal, Random& random, Budget& budget) {
  if (repairer_.stuck() || repairer_.height() <= goal) {
    const int turn = repairs_begun_++;
    if (turn % 2 == 1) {
      repairer_.restart(offsets_);
    } else {
      std::optional<Offsets> offsets =
          reorderer_.sample(turn == 0 ? Recipe::kByLength : Recipe::kClassics, random, budget);
      if (!offsets) return;
      repairer_.restart(std::move(*offsets));
    }
  } else {
    repairer_.step(goal, random, budget);
  }
  if (repairer_.height() < height_) offer(repairer_.offsets());
}

// Looks where the best plan is highest.
void Portfolio::refute(Bytes goal, Random& random, Budget& budget) {
  const Item& item = arena_.items[arena_.highest_item(offsets_, random)];
  const int section = item.first() + random.below(item.last() - item.first());
  const Bytes target =
      random.below(2) == 0 ? std::min(height_ - 1, arena_.bank.capacity) : target_between(goal, random);
  if (refute_near(arena_, section, target, lengths_[kRefute].next(), rules_, random, budget)) rule_out(target);
}

void Portfolio::prove(Random& random, Budget& budget) {
  if (!pairwise_) pairwise_ = std::make_unique<Pairwise>(arena_, budget);
  const Bytes target = std::min(height_ - 1, arena_.bank.capacity);
  Budget run = budget.at_most(200 * kMicrosecond * lengths_[kProve].next());
  const Outcome outcome = pairwise_->attempt(target, random, run);
  if (outcome == Outcome::kFound) offer(pairwise_->offsets());
  if (outcome == Outcome::kExhausted) rule_out(target);
}

void Portfolio::rule_out(Bytes target) { bound_ = std::max(bound_, Grid{step_, 0}.round_up(target + 1)); }

void Portfolio::offer(const Offsets& offsets) {
  const Bytes height = arena_.height(offsets);
  if (height < height_) offsets_ = offsets, height_ = height;
}

void Portfolio::learn_from(const Portfolio& other) {
  if (other.height_ < height_) offer(other.offsets_);
  bound_ = std::max(bound_, other.bound_);
}

}  // namespace snugfit

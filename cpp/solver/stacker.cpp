// The Stacker's branching. Every rule keeps the plan whose bytes lie lowest on average, so none loses a target.
#include "stacker.h"

namespace snugfit {

Outcome Stacker::attempt(Bytes target, std::int64_t failures, Random& random, Budget& budget) {
  target_ = target;
  padded_target_ = padding_.round_up(target);
  failures_left_ = failures;
  budget_ = &budget;
  rank(random);
  const Group all{0, count(blocks_), 0, count(sections_)};
  bool possible = true;
  for (int block = 0; block < all.end; ++block) possible &= raise(block, 0);
  const Outcome outcome = possible && sections_fit(all) ? solve_apart(0, all.end) : Outcome::kExhausted;
  undo(0);
  return outcome;
}

// Groups that share no section cannot help each other, so the one most likely to fail goes first.
Outcome Stacker::solve_apart(int begin, int end) {
  const std::size_t base = groups_.size();
  for (int next = begin; next < end;) {
    Group group{next, next, blocks_[order_[next]].first, blocks_[order_[next]].last};
    for (; next < end && (blocks_[order_[next]].first < group.last || !rules_[kSplitting]); ++next) {
      group.last = std::max(group.last, blocks_[order_[next]].last);
    }
    group.end = next;
    if (group.begin == begin && group.end == end) return solve(group);
    double weight = 0;
    for (int section = group.first; section < group.last; ++section)
      weight = std::max(weight, sections_[section].weight);
    const auto heavier = [&](const auto& other) { return other.first >= weight; };
    groups_.insert(std::partition_point(groups_.begin() + base, groups_.end(), heavier), {weight, group});
  }
  Outcome outcome = Outcome::kFound;
  for (std::size_t i = base; i < groups_.size() && outcome == Outcome::kFound; ++i) {
    const Group group = groups_[i].second;
    outcome = solve(group);
  }
  groups_.resize(base);
  return outcome;
}

Outcome Stacker::solve(const Group& group) {
  const auto begin = order_.begin() + group.begin, end = order_.begin() + group.end;
  const Group rest{group.begin + 1, group.end, group.first, group.last};
  do {
    budget_->spend(100 + 8 * (group.end - group.begin) + 5 * (group.last - group.first));
    if (failures_left_ < 0 || budget_->exhausted()) return Outcome::kUndecided;
    const int forced = spanning_block(group);
    const int block = forced >= 0 ? forced : choose(group);
    if (block < 0) break;

    const std::size_t mark = trail_.size();
    const auto position = std::lower_bound(begin, end, block);
    std::rotate(begin, position, position + 1);
    place(block, rest);
    const bool viable = !overflowed_ && supports_hold(rest) && sections_fit(rest) &&
                        upper_load_fits(rest, offsets_[block] + items_[block].pieces.back().stop);
    failures_left_ -= !viable;
    const Outcome outcome = viable ? solve_apart(rest.begin, rest.end) : Outcome::kExhausted;
    std::rotate(begin, begin + 1, position + 1);
    if (outcome != Outcome::kExhausted) return outcome;
    undo(mark);
    if (forced >= 0) break;
    postpone(block, group);
  } while (supports_hold(group) && sections_fit(group));
  --failures_left_;
  return Outcome::kExhausted;
}

// A rectangle that meets every block can change places with all that lies beneath it, if that disturbs nothing.
int Stacker::spanning_block(const Group& group) const {
  if (!rules_[kSpanning] || !solid_) return -1;
  for (int i = group.begin; i < group.end && blocks_[order_[i]].first == group.first; ++i) {
    const Block& block = blocks_[order_[i]];
    if (block.last != group.last || !block.top || block.forgone != kNone || block.floor < highest_taken_) continue;
    if (block.top % common_alignment_ != 0 || (block.top != block.size && target_ != padded_target_)) continue;
    const auto no_lower = [&](int other) { return blocks_[other].floor >= block.floor; };
    return std::all_of(order_.begin() + group.begin, order_.begin() + group.end, no_lower) ? order_[i] : -1;
  }
  return -1;
}

// Of the sections that a lowest block covers, takes the one with most failures for fewest candidates.
int Stacker::choose(const Group& group) {
  const auto level_of = [](const Block& block) { return block.forgone == kNone ? block.floor + block.lead : kPlaced; };
  Bytes level = kPlaced;
  for (int i = group.begin; i < group.end; ++i) level = std::min(level, level_of(blocks_[order_[i]]));
  if (level == kPlaced) return -1;

  std::fill(steps_.begin() + group.first, steps_.begin() + group.last + 1, 0);
  int first = group.last, last = group.first;
  for (int i = group.begin; i < group.end; ++i) {
    const Block& block = blocks_[order_[i]];
    if (level_of(block) != level) continue;
    ++steps_[block.first], --steps_[block.last];
    first = std::min(first, block.first), last = std::max(last, block.last);
  }
  const double per_byte = blame_ / (static_cast<double>(target_) + 1);
  int chosen = first;
  double best = -1, candidates = 0;
  for (int section = first; section < last; ++section) {
    candidates += static_cast<double>(steps_[section]);
    if (candidates == 0) continue;
    const Bytes crowding = padded_target_ - ceiling(section, sections_[section].unplaced);
    const double urgency = sections_[section].weight + per_byte * static_cast<double>(crowding);
    if (urgency > best * candidates) best = urgency / candidates, chosen = section;
  }
  int choice = -1;
  for (int i = group.begin; i < group.end && blocks_[order_[i]].first <= chosen; ++i) {
    const Block& block = blocks_[order_[i]];
    if (block.last <= chosen || level_of(block) != level) continue;
    if (choice < 0 || block.rank < blocks_[choice].rank) choice = order_[i];
  }
  return choice;
}

void Stacker::place(int block, const Group& rest) {
  const Bytes offset = offsets_[block] = blocks_[block].floor;
  set(blocks_[block].floor, kPlaced);
  overflowed_ = false;
  for (int i = rest.begin; i < rest.end && blocks_[order_[i]].first < blocks_[block].last; ++i) {
    const int other = order_[i];
    const Bytes above = rise(block, other);
    if (above == kApart) continue;
    if (offset + above > blocks_[other].floor) overflowed_ |= !raise(other, offset + above);
    if (blocks_[other].forgone != kNone) set(blocks_[other].forgone, kNone);
  }
  for (const Piece& piece : items_[block].pieces) {
    for (int section = piece.first; section < piece.last; ++section) {
      set(sections_[section].unplaced, sections_[section].unplaced - (piece.stop - piece.start));
    }
  }
}

void Stacker::postpone(int block, const Group& group) {
  const Block& model = blocks_[block];
  set(blocks_[block].forgone, model.floor);
  if (!rules_[kSymmetry] || !model.top) return;
  const Grid& grid = items_[block].grid;
  for (int i = group.begin; i < group.end && blocks_[order_[i]].first <= model.first; ++i) {
    Block& twin = blocks_[order_[i]];
    if (twin.first != model.first || twin.last != model.last || twin.top != model.top || twin.size != model.size)
      continue;
    const Grid& other = items_[order_[i]].grid;
    if (twin.floor != model.floor || other.alignment != grid.alignment || other.phase != grid.phase) continue;
    if (twin.forgone == kNone) set(twin.forgone, twin.floor);
  }
}

Bytes Stacker::shaped_rise(const Item& lower, const Item& upper) {
  Bytes rise = kApart;
  Work steps = 4;
  auto from = upper.first_piece_after(lower.first());
  for (auto a = lower.first_piece_after(upper.first()); a != lower.pieces.end() && from != upper.pieces.end(); ++a) {
    while (from != upper.pieces.end() && from->last <= a->first) ++from;
    for (auto b = from; b != upper.pieces.end() && b->first < a->last; ++b, ++steps) {
      rise = std::max(rise, a->stop - b->start);
    }
  }
  budget_->spend(3 * steps);
  return rise;
}

bool Stacker::raise(int block, Bytes floor) {
  floor = positions_[block].lowest_from(floor);
  set(blocks_[block].floor, floor);
  return floor + blocks_[block].size <= target_;
}

void Stacker::undo(std::size_t mark) {
  budget_->spend(4 * static_cast<Work>(trail_.size() - mark));
  for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().first = trail_.back().second;
}

}  // namespace snugfit

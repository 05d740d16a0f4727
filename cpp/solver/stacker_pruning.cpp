// The Stacker's tests for a dead end.
#include "stacker.h"

namespace snugfit {

// A postponed block lies on another, and some block must reach into the place it gave up: else it could move there.
bool Stacker::supports_hold(const Group& group) {
  for (int i = group.begin; i < group.end; ++i) {
    const int index = order_[i];
    Block& block = blocks_[index];
    if (block.forgone == kNone) continue;
    const auto intrudes = [&](int other) { return blocks_[other].floor < block.forgone + rise(index, other); };
    if (const int known = block.support; known != index && blocks_[known].floor != kPlaced) {
      const Bytes above = rise(known, index);
      if (above != kApart && blocks_[known].floor + above <= block.floor && intrudes(known)) continue;
    }
    Bytes lowest = kPlaced;
    bool filled = !rules_[kHoles];
    int j = group.begin;
    for (; j < group.end && blocks_[order_[j]].first < block.last; ++j) {
      const int other = order_[j];
      const Bytes above = other == index ? kApart : rise(other, index);
      if (above == kApart) continue;
      if (blocks_[other].floor + above < lowest) lowest = blocks_[other].floor + above, block.support = other;
      filled = filled || intrudes(other);
    }
    budget_->spend(3 * (j - group.begin));
    if (!filled || lowest == kPlaced) return false;
    if (rules_[kSupport] && lowest > block.floor && !raise(index, lowest)) return false;
  }
  return true;
}

Bytes Stacker::ceiling_among_obstacles(int section, Bytes need) const {
  Bytes level = padded_target_;
  for (auto range = taken_[section].rbegin(); range != taken_[section].rend(); ++range) {
    if (range->start >= level) continue;
    const Bytes room = std::max<Bytes>(0, level - range->stop);
    if (room >= need) break;
    need -= room;
    level = range->start;
    budget_->spend(2);
  }
  return level - need;
}

bool Stacker::sections_fit(const Group& group) {
  if (!rules_[kSectionLoad]) return true;
  for (int index = group.first; index < group.last; ++index) {
    Section& section = sections_[index];
    if (section.unplaced == 0) continue;
    const Bytes highest = ceiling(index, section.unplaced);
    Bytes lowest = blocks_[section.witness.block].floor + section.witness.start;
    if (lowest <= highest) continue;
    for (const Entry& entry : entries_[index]) {
      const Bytes start = blocks_[entry.block].floor + entry.start;
      if (start < lowest) lowest = start, section.witness = entry;
    }
    budget_->spend(10 + count(entries_[index]));
    if (lowest > highest) return blame(index), false;
  }
  return true;
}

bool Stacker::upper_load_fits(const Group& group, Bytes level) {
  if (!rules_[kUpperLoad] || level > padded_target_) return true;
  std::fill(steps_.begin() + group.first, steps_.begin() + group.last + 1, 0);
  for (int i = group.begin; i < group.end; ++i) {
    const Block& block = blocks_[order_[i]];
    if (block.floor < level) continue;
    if (block.top) {
      steps_[block.first] += block.top, steps_[block.last] -= block.top;
      continue;
    }
    for (const Piece& piece : items_[order_[i]].pieces) {
      steps_[piece.first] += piece.stop - piece.start, steps_[piece.last] -= piece.stop - piece.start;
    }
    budget_->spend(2 * count(items_[order_[i]].pieces));
  }
  for (int section = group.first; section < group.last; ++section) {
    if ((level += steps_[section]) > padded_target_) return blame(section), false;
  }
  return true;
}

// Each failure counts a little more than the one before, so old ones fade.
void Stacker::blame(int section) {
  constexpr double kGrowth = 1.01, kRescaleAt = 1e100;
  sections_[section].weight += blame_;
  if ((blame_ *= kGrowth) < kRescaleAt) return;
  for (Section& other : sections_) other.weight = other.weight > 1 ? other.weight / blame_ : 0;
  blame_ = 1;
}

}  // namespace snugfit

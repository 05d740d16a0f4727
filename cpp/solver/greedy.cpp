#include "greedy.h"

#include "occupancy.h"

namespace snugfit {
namespace {

// `find` gives an item's offset, or kNone to give up.
template <class Find>
std::optional<Offsets> place_in_order(const Arena& arena, const Order& order, Budget& budget, Find find) {
  Occupancy occupancy(arena.bank, arena.sections, arena.granule());
  budget.spend(500 + 40 * arena.sections);
  for (const Piece& obstacle : arena.obstacles) occupancy.take(obstacle, budget);
  Offsets offsets(order.size());
  for (const int index : order) {
    if ((offsets[index] = find(occupancy, arena.items[index])) == kNone) return std::nullopt;
    occupancy.take(arena.items[index], offsets[index], budget);
  }
  return offsets;
}

}  // namespace

std::optional<Offsets> first_fit(const Arena& arena, const Order& order, Bytes ceiling, Budget& budget) {
  return place_in_order(arena, order, budget, [&](Occupancy& occupancy, const Item& item) {
    const Bytes offset = occupancy.lowest_fit(item, item.grid, 0, ceiling, budget);
    return offset + item.size > ceiling || budget.exhausted() ? kNone : offset;
  });
}

Offsets first_fit(const Arena& arena, const Order& order, Budget& budget) {
  return *place_in_order(arena, order, budget, [&](Occupancy& occupancy, const Item& item) {
    return budget.exhausted() ? occupancy.on_top(item) : occupancy.lowest_fit(item, item.grid, 0, kUnlimited, budget);
  });
}

std::optional<Offsets> Reorderer::step(Bytes goal, Random& random, Budget& budget) {
  static constexpr int kLines = 4, kPatience = 16;
  const auto worn = [](const Line& line) { return line.stale > kPatience; };
  lines_.erase(std::remove_if(lines_.begin(), lines_.end(), worn), lines_.end());
  const bool fresh = recipe_ < Recipe::kClassics || count(lines_) < kLines || random.below(2) == 0;
  Line* parent = fresh ? nullptr : &lines_[random.below(1 + random.below(kLines))];
  Line line;
  if (parent && random.below(2) == 0) {
    line.recipe = parent->recipe;
    line.order = promote(*parent, goal, random);
  } else {
    line.recipe = parent ? parent->recipe.varied(random) : Recipe::numbered(recipe_++, random);
    line.order = orders_.make(line.recipe, random, budget);
  }
  budget.spend(30 * count(line.order));
  const Bytes to_match = parent ? parent->height : count(lines_) < kLines ? kUnlimited : lines_.back().height - 1;
  if (parent) ++parent->stale;
  std::optional<Offsets> offsets = first_fit(arena_, line.order, to_match, budget);
  if (!offsets) return offsets;
  line.offsets = *offsets;
  line.height = arena_.height(*offsets);
  line.stale = parent && line.height == parent->height ? parent->stale : 0;
  (parent ? *parent : lines_.emplace_back()) = std::move(line);
  std::stable_sort(lines_.begin(), lines_.end(), [](const Line& a, const Line& b) { return a.height < b.height; });
  if (count(lines_) > kLines) lines_.pop_back();
  return offsets;
}

Order Reorderer::promote(const Line& line, Bytes goal, Random& random) const {
  const Bytes too_high = line.height - 1 - ((line.height - 1 - goal) >> random.below(4));
  const double pull = random.fraction();
  const bool together = random.below(2) == 0;
  std::vector<std::pair<double, int>> promoted;
  for (int position = 0; position < count(line.order); ++position) {
    const int index = line.order[position];
    if (line.offsets[index] + arena_.items[index].size <= too_high) continue;
    promoted.emplace_back(position * pull * (together ? pull : random.fraction()), index);
  }
  std::sort(promoted.begin(), promoted.end());
  Order order;
  auto next = promoted.begin();
  for (int position = 0; position < count(line.order); ++position) {
    for (; next != promoted.end() && next->first <= position; ++next) order.push_back(next->second);
    const int index = line.order[position];
    if (line.offsets[index] + arena_.items[index].size <= too_high) order.push_back(index);
  }
  return order;
}

}  // namespace snugfit

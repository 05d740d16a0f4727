#include "greedy.h"

#include <cmath>
#include <numeric>
#include <tuple>

#include "occupancy.h"

namespace snugfit {
namespace {

// By item: the highest load among its sections.
std::vector<Bytes> peak_loads(const Arena& arena) {
  Load load(arena.sections);
  for (const Item& item : arena.items) load.add(item.pieces);
  load.add(arena.obstacles);
  const std::vector<Bytes> leaves = load.by_section();
  std::vector<Bytes> tree(leaves.size()), peaks;
  tree.insert(tree.end(), leaves.begin(), leaves.end());
  for (int node = arena.sections - 1; node > 0; --node) tree[node] = std::max(tree[2 * node], tree[2 * node + 1]);
  for (const Item& item : arena.items) {
    Bytes peak = 0;
    for (int left = item.first() + arena.sections, right = item.last() + arena.sections; left < right;
         left /= 2, right /= 2) {
      if (left & 1) peak = std::max(peak, tree[left++]);
      if (right & 1) peak = std::max(peak, tree[--right]);
    }
    peaks.push_back(peak);
  }
  return peaks;
}

}  // namespace

std::optional<Offsets> first_fit(const Arena& arena, const Order& order, Budget& budget, WhenLate when_late) {
  Occupancy occupancy(arena.bank, arena.sections, arena.granule());
  budget.spend(500 + 40 * arena.sections);
  for (const Piece& obstacle : arena.obstacles) occupancy.take(obstacle, budget);
  Offsets offsets(order.size());
  for (const int index : order) {
    const bool late = budget.exhausted();
    if (late && when_late == WhenLate::kGiveUp) return std::nullopt;
    const Item& item = arena.items[index];
    offsets[index] = late ? occupancy.on_top(item) : occupancy.lowest_fit(item, item.grid, 0, kUnlimited, budget);
    occupancy.take(item, offsets[index], budget);
  }
  return offsets;
}

Order make_order(const Arena& arena, int recipe, Random& random, Budget& budget) {
  const std::vector<Bytes> peaks = recipe == 2 ? peak_loads(arena) : std::vector<Bytes>(arena.items.size());
  const int long_from = 1 + arena.sections / (2 << random.below(8)), blend = random.below(5);
  const double noise = random.fraction() * random.below(2);
  std::vector<std::tuple<double, double, double, int>> keys;
  for (int index = 0; index < count(arena.items); ++index) {
    const Item& item = arena.items[index];
    const double size = static_cast<double>(item.size), length = item.last() - item.first();
    const double spans_all = length == arena.sections;
    const auto by = [&](double a, double b, double c) { keys.emplace_back(-a, -b, -c, index); };
    switch (recipe) {
      case 0: by(spans_all, size, -item.first()); break;
      case 1: by(spans_all, item.area(), 0); break;
      case 2: by(static_cast<double>(peaks[index]), length, size); break;
      case 3: by(length, size, 0); break;
      case 4: by(length > arena.sections / 16, size, length); break;
      case 5: by(spans_all, size, length); break;
      case 6: by(-item.first(), length, size); break;
      default: {
        const double weight = blend < 2 ? 1 : blend == 2 ? std::sqrt(length) : blend == 3 ? length : length * length;
        const double jitter = 1 + noise * random.fraction();
        by(length >= long_from ? length : 0, size * weight * jitter, blend == 0 ? -item.first() : item.last());
      }
    }
  }
  std::sort(keys.begin(), keys.end());
  budget.spend(100 * count(keys));
  Order order;
  for (const auto& key : keys) order.push_back(std::get<int>(key));
  return order;
}

std::optional<Offsets> Reorderer::step(Bytes goal, Random& random, Budget& budget) {
  constexpr int kLines = 4, kPatience = 40;
  const auto worn = [](const Line& line) { return line.stale > kPatience; };
  lines_.erase(std::remove_if(lines_.begin(), lines_.end(), worn), lines_.end());
  const bool fresh = recipe_ < kFixedOrders || count(lines_) < kLines;
  Line* parent = fresh ? nullptr : &lines_[std::min(random.below(kLines), random.below(kLines))];
  Line line;
  line.order = parent ? promote(*parent, goal, random) : make_order(arena_, recipe_++, random, budget);
  budget.spend(30 * count(line.order));
  std::optional<Offsets> offsets = first_fit(arena_, line.order, budget);
  if (!offsets) return offsets;
  line.offsets = *offsets;
  line.height = arena_.height(*offsets);
  if (!parent) {
    lines_.push_back(std::move(line));
  } else if (line.height <= parent->height) {
    line.stale = line.height < parent->height ? 0 : parent->stale + 1;
    *parent = std::move(line);
  } else {
    ++parent->stale;
  }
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

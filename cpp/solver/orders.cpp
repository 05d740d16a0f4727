#include "orders.h"

#include <tuple>

namespace snugfit {

Recipe Recipe::numbered(int number, Random& random) {
  constexpr Key kClassicKeys[kClassics] = {kSizeThenTime, kArea, kPeakThenLength, kLength, kSizeThenPeak};
  if (number < kClassics) return {kSpanning, kSizeThenTime, kClassicKeys[number]};
  Recipe recipe;
  recipe.leaders = random.below(2) == 0 ? kLongAndSmall : static_cast<Class>(random.below(kClasses));
  recipe.leader_key = static_cast<Key>(random.below(kKeys));
  recipe.other_key = static_cast<Key>(random.below(kKeys));
  // What lives long leaves fewest gaps when it is stacked by lifetime.
  if (recipe.leaders == kLongAndSmall) recipe.leader_key = random.below(3) == 0 ? kLength : kPeakThenLength;
  recipe.size_shift = 2 + random.below(9);
  recipe.length_shift = 1 + random.below(8);
  recipe.noise = random.below(4) == 0 ? random.fraction() : 0;
  recipe.backward = random.below(2) == 0;
  recipe.easy_last = random.below(8) > 0;
  return recipe;
}

Recipe Recipe::varied(Random& random) const {
  Recipe recipe = *this;
  const Recipe other = numbered(kClassics, random);
  if (leaders == kSpanning) {
    recipe = other;
    recipe.other_key = other_key;
    return recipe;
  }
  switch (random.below(4)) {
    case 0:
      recipe.leader_key = other.leader_key;
      break;
    case 1:
      recipe.other_key = other.other_key, recipe.backward = other.backward;
      break;
    case 2:
      recipe.size_shift = other.size_shift;
      break;
    default:
      recipe.length_shift = other.length_shift, recipe.noise = other.noise;
  }
  return recipe;
}

Order Orders::make(const Recipe& recipe, Random& random, Budget& budget) {
  if (peaks_.empty()) find_peaks();
  std::vector<std::tuple<int, double, double, int>> keys;
  for (int index = 0; index < count(arena_.items); ++index) {
    const Item& item = arena_.items[index];
    const int sections = item.last() - item.first();
    const bool large = item.size > peak_ >> recipe.size_shift,
               lasting = sections > arena_.sections >> recipe.length_shift;
    const bool in_class[Recipe::kClasses] = {sections == arena_.sections, large, lasting && !large};
    const bool leads = in_class[recipe.leaders];

    const double jitter = recipe.noise == 0 ? 1 : 1 + recipe.noise * random.fraction();
    const double size = static_cast<double>(item.size) * jitter, length = sections * jitter;
    const double peak = static_cast<double>(peaks_[index]), time = recipe.backward ? item.last() : -item.first();
    const std::pair<double, double> by_key[Recipe::kKeys] = {
        {size, time},   {size, length}, {size, peak}, {item.area() * jitter, 0},
        {length, size}, {peak, length}, {peak, size}, {time, length},
    };
    const bool easy = recipe.easy_last && item.size < (peak_ - peak_ / 16 - peaks_[index]) / 8;
    const auto [primary, secondary] = by_key[easy    ? Recipe::kSizeThenLength
                                             : leads ? recipe.leader_key
                                                     : recipe.other_key];
    keys.emplace_back(easy ? 2 : !leads, -primary, -secondary, index);
  }
  std::sort(keys.begin(), keys.end());
  budget.spend(120 * count(keys));
  Order order;
  for (const auto& key : keys) order.push_back(std::get<3>(key));
  return order;
}

void Orders::find_peaks() {
  Load load(arena_.sections);
  for (const Item& item : arena_.items) load.add(item.pieces);
  load.add(arena_.obstacles);
  peak_ = load.peak();
  const std::vector<Bytes> leaves = load.by_section();
  std::vector<Bytes> tree(leaves.size());
  tree.insert(tree.end(), leaves.begin(), leaves.end());
  for (int node = arena_.sections - 1; node > 0; --node) tree[node] = std::max(tree[2 * node], tree[2 * node + 1]);
  for (const Item& item : arena_.items) {
    Bytes peak = 0;
    int left = item.first() + arena_.sections, right = item.last() + arena_.sections;
    for (; left < right; left /= 2, right /= 2) {
      if (left & 1) peak = std::max(peak, tree[left++]);
      if (right & 1) peak = std::max(peak, tree[--right]);
    }
    peaks_.push_back(peak);
  }
}

}  // namespace snugfit

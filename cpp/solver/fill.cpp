#include "fill.h"

#include "occupancy.h"
#include "packing.h"

namespace snugfit {
namespace {

// The items without an offset that, taken in order, keep every section's load within the bank.
std::vector<int> select_by_load(const Arena& arena, const Offsets& pins, const Order& order,
                                const std::vector<Piece>& taken, Budget& budget) {
  Load fixed(arena.sections);
  fixed.add(taken);
  std::vector<Bytes> load = fixed.by_section();
  const Grid padding{arena.granule(), 0};
  const Bytes room = padding.round_up(arena.bank.usable());
  const auto add = [&](const Item& item, int sign) {
    Bytes peak = 0;
    for (const Piece& piece : item.pieces) {
      const Bytes bytes = sign * padding.round_up(piece.stop - piece.start);
      for (int section = piece.first; section < piece.last; ++section) peak = std::max(peak, load[section] += bytes);
      budget.spend(5 + piece.last - piece.first);
    }
    return peak;
  };
  std::vector<int> selected;
  for (const int index : order) {
    if (pins[index] != kNone || budget.exhausted()) continue;
    if (add(arena.items[index], 1) <= room) {
      selected.push_back(index);
    } else {
      add(arena.items[index], -1);
    }
  }
  return selected;
}

}  // namespace

Offsets fill(const Arena& candidates, const Offsets& pins, const Order& order, Work packing, Rules rules,
             Random& random, Budget& budget) {
  const Bank& bank = candidates.bank;
  Occupancy occupancy(bank, candidates.sections, candidates.granule());
  budget.spend(500 + 40 * candidates.sections);
  for (const Piece& obstacle : candidates.obstacles) occupancy.take(obstacle, budget);
  Offsets offsets(pins.size(), kNone);
  const auto admit = [&](int index, Bytes lowest, Bytes highest) {
    const Item& item = candidates.items[index];
    highest = std::min(highest, bank.capacity - item.size);
    const Bytes offset = occupancy.lowest_fit(item, item.grid, lowest, highest, budget);
    if (offset <= highest) occupancy.take(item, offsets[index] = offset, budget);
  };

  if (packing > 0) {
    Arena chosen{bank, {}, candidates.obstacles, candidates.sections};
    for (const int index : order) {
      if (pins[index] != kNone) admit(index, pins[index], pins[index]);
      if (offsets[index] == kNone) continue;
      for (const Piece& piece : candidates.items[index].pieces)
        chosen.obstacles.push_back(piece.shifted(offsets[index]));
    }
    const std::vector<int> selected = select_by_load(candidates, pins, order, chosen.obstacles, budget);
    for (const int index : selected) chosen.items.push_back(candidates.items[index]);
    chosen.compress();
    PackOptions options;
    options.enough = bank.capacity;
    options.rules = rules;
    options.seed = random.next();
    Budget part = budget.at_most(packing);
    const Offsets packed = pack(chosen, options, part).offsets;
    for (int i = 0; i < count(selected); ++i) admit(selected[i], packed[i], packed[i]);
  }
  for (const int index : order) {
    if (offsets[index] != kNone || budget.exhausted()) continue;
    admit(index, std::max<Bytes>(pins[index], 0), pins[index] == kNone ? kUnlimited : pins[index]);
  }
  return offsets;
}

}  // namespace snugfit

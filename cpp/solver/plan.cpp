#include "plan.h"

#include "occupancy.h"

namespace snugfit {

std::vector<int> Plan::members(int bank) const {
  std::vector<int> members;
  for (int index = 0; index < count(banks); ++index) {
    if (banks[index] == bank) members.push_back(index);
  }
  return members;
}

std::vector<Bytes> Plan::traffic(const Problem& problem) const {
  std::vector<Bytes> traffic(problem.banks.size());
  for (int index = 0; index < count(banks); ++index) {
    if (banks[index] != kNoBank) traffic[banks[index]] += problem.requests[index].traffic;
  }
  return traffic;
}

std::optional<Plan> plan_from_hints(const Problem& problem, Budget& budget) {
  const auto hinted = [](const Request& request) { return request.hint != kNone || request.pin != kNone; };
  if (!std::all_of(problem.requests.begin(), problem.requests.end(), hinted)) return std::nullopt;
  std::vector<Occupancy> taken;
  for (const Bank& bank : problem.banks) taken.emplace_back(bank, problem.sections());
  Plan plan;
  for (const Request& request : problem.requests) {
    const Bytes offset = request.pin != kNone ? request.pin : request.hint;
    const auto berth = std::find_if(request.berths.begin(), request.berths.end(), [&](const Berth& berth) {
      return offset + request.item.size <= problem.banks[berth.bank].capacity &&
             taken[berth.bank].lowest_fit(request.item, berth.grid, offset, offset, budget) == offset;
    });
    if (berth == request.berths.end()) return std::nullopt;
    taken[berth->bank].take(request.item, offset, budget);
    plan.banks.push_back(berth->bank);
    plan.offsets.push_back(offset);
  }
  return plan;
}

Packed pack_bank(const Problem& problem, int bank, const std::vector<int>& members, PackOptions options,
                 Budget& budget) {
  Arena arena{problem.banks[bank], {}, {}, problem.sections()};
  Occupancy pinned(arena.bank, arena.sections);
  Load load(arena.sections);
  budget.spend(1000 + 40 * arena.sections + 100 * count(members));
  Packed result{Offsets(members.size())};
  std::vector<int> movable, fixed;
  Offsets start;
  for (int i = 0; i < count(members); ++i) {
    const Request& request = problem.requests[members[i]];
    load.add(request.item.pieces);
    if (request.pin == kNone && !request.item.pieces.empty()) {
      movable.push_back(i);
      arena.items.push_back({request.item.size, request.berth_in(bank)->grid, request.item.pieces});
      if (!options.start.empty()) start.push_back(options.start[i]);
    } else {
      fixed.push_back(i);
    }
  }
  // Ranges that come in ascending order are cheapest to add to an Occupancy.
  std::stable_sort(fixed.begin(), fixed.end(),
                   [&](int a, int b) { return problem.requests[members[a]].pin < problem.requests[members[b]].pin; });
  for (const int i : fixed) {
    const Request& request = problem.requests[members[i]];
    const Grid& grid = request.berth_in(bank)->grid;
    const Bytes offset = pinned.lowest_fit(request.item, grid, std::max<Bytes>(request.pin, 0), kUnlimited, budget);
    if (request.pin != kNone && offset != request.pin) return Packed{{}, 2 * kUnlimited, 2 * kUnlimited};
    pinned.take(request.item, offset, budget);
    for (const Piece& piece : request.item.pieces) arena.obstacles.push_back(piece.shifted(offset));
    result.offsets[i] = offset;
    result.height = std::max(result.height, offset + request.item.size);
  }
  result.bound = std::max(result.height, arena.bank.height_holding(load.peak()));
  arena.compress();
  options.start = std::move(start);
  options.floor = result.bound;
  const Packed packed = pack(arena, options, budget);
  for (int i = 0; i < count(movable); ++i) result.offsets[movable[i]] = packed.offsets[i];
  result.height = std::max(result.height, packed.height);
  result.bound = packed.bound;
  return result;
}

}  // namespace snugfit

#include "solver.h"

#include <numeric>

#include "occupancy.h"

namespace snugfit {

Result solve(const Problem& problem, const Options& options, const Poll&) {
  Clock clock(options.seconds, {});
  Budget budget(clock, options.effort * kMicrosecond);
  const auto& requests = problem.requests;
  Result result;
  Load load(problem.sections());
  for (const Request& request : requests) load.add(request.item.pieces);
  result.bound = load.peak();
  std::vector<int> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int i) { return std::tuple(requests[i].pin == kNone, requests[i].berths.size(), -requests[i].item.size); };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return key(a) < key(b); });
  std::vector<Occupancy> taken;
  for (const Bank& bank : problem.banks) taken.emplace_back(bank, problem.sections());
  result.banks.assign(requests.size(), -1);
  result.offsets.resize(requests.size());
  for (const int i : order) {
    const Request& request = requests[i];
    for (const Berth& berth : request.berths) {
      const Bytes highest = request.pin != kNone ? request.pin : problem.banks[berth.bank].capacity - request.item.size;
      const Bytes offset = taken[berth.bank].lowest_fit(request.item, berth.grid, std::max<Bytes>(request.pin, 0), highest, budget);
      if (offset > highest) continue;
      taken[berth.bank].take(request.item, offset, budget);
      result.banks[i] = berth.bank;
      result.offsets[i] = offset;
      break;
    }
    if (result.banks[i] < 0) {
      for (const Berth& berth : request.berths) result.tight_banks.push_back(berth.bank);
      return result;
    }
  }
  result.found = true;
  return result;
}

}  // namespace snugfit

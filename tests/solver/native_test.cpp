// Solves random problems through the C++ interface. test_sanitizers.py builds and runs it under ASan and UBSan.
#include <cstdio>
#include <cstdlib>

#include "overlap.h"
#include "rules.h"
#include "solver.h"

using namespace snugfit;

namespace {

struct Case {
  std::vector<Request> requests;
  std::vector<Use> uses;
  std::vector<Bank> banks;
};

void require(bool holds, const char* what, int seed) {
  if (holds) return;
  std::fprintf(stderr, "seed %d: %s\n", seed, what);
  std::exit(1);
}

// Every byte count is a multiple of `unit`; a large one brings the sums close to the limit that Python allows.
Case make_case(int seed, int size, Bytes unit) {
  Random random(seed);
  Case made;
  const int banks = 1 + random.below(3), room = size < 20 ? 24 : 80;
  const bool shaped = random.below(2) == 0, pinned = random.below(2) == 0;
  for (int bank = 0; bank < banks; ++bank) {
    const bool unlimited = bank == banks - 1 && random.below(3) > 0;
    made.banks.push_back({unlimited ? kUnlimited : (room / 2 + random.below(room)) * unit, {}});
    const Bytes start = random.below(20) * unit;
    if (random.below(3) == 0) made.banks.back().reserved.push_back({start, start + random.below(4) * unit});
  }
  for (int owner = 0; owner < size; ++owner) {
    Request request;
    const int bytes = random.below(12), lower = random.below(4 + size / 2), length = 1 + random.below(16);
    const Grid grid{(1 + random.below(2) * (1 + owner % 3)) * unit, 0};
    request.item.size = bytes * unit;
    request.traffic = random.below(50) * unit;
    if (pinned && random.below(20) == 0) request.pin = random.below(4) * grid.alignment;
    for (int bank = 0; bank < banks; ++bank) {
      if (bank == banks - 1 || random.below(5) > 0) request.berths.push_back({bank, grid});
    }
    const int parts = shaped ? random.below(4) : 0;
    if (bytes > 0 && parts == 0) made.uses.push_back({owner, lower, lower + length, 0, request.item.size});
    for (int part = 0; bytes > 0 && part < parts; ++part) {
      const int from = lower + random.below(length), start = random.below(bytes);
      const int to = from + 1 + random.below(length), stop = start + 1 + random.below(bytes - start);
      made.uses.push_back({owner, from, to, start * unit, stop * unit});
    }
    made.requests.push_back(request);
  }
  return made;
}

bool any_pair_overlaps(const std::vector<Use>& uses) {
  for (const Use& a : uses) {
    for (const Use& b : uses) {
      if (a.owner < b.owner && a.lower < b.upper && b.lower < a.upper && a.start < b.stop && b.start < a.stop)
        return true;
    }
  }
  return false;
}

// The sum of the heights.
Bytes validate(const Case& made, const Result& result, int seed) {
  Bytes sum = 0;
  for (int bank = 0; bank < count(made.banks); ++bank) {
    Bytes height = 0;
    for (int i = 0; i < count(made.requests); ++i) {
      if (result.banks[i] != bank) continue;
      const Request& request = made.requests[i];
      const Bytes start = result.offsets[i], stop = start + request.item.size;
      require(request.berth_in(bank), "in a forbidden bank", seed);
      require(start >= 0 && stop <= made.banks[bank].capacity, "outside its bank", seed);
      require(start % request.berth_in(bank)->grid.alignment == 0, "misaligned", seed);
      require(request.pin == kNone || request.pin == start, "off its pin", seed);
      for (const Range& range : made.banks[bank].reserved) {
        require(std::max(start, range.start) >= std::min(stop, range.stop), "on a reserved range", seed);
      }
      height = std::max(height, stop);
    }
    std::vector<Use> placed;
    for (const Use& use : made.uses) {
      const Bytes offset = result.offsets[use.owner];
      if (result.banks[use.owner] == bank)
        placed.push_back({use.owner, use.lower, use.upper, use.start + offset, use.stop + offset});
    }
    require(!any_pair_overlaps(placed), "two requests overlap", seed);
    require(!find_overlap(placed), "the sweep sees an overlap that is not there", seed);
    sum += height;
  }
  require(result.bound <= sum, "the bound is above the plan", seed);
  return sum;
}

// Python has already refused what is left out here.
bool pins_are_possible(const Case& made) {
  for (const Request& request : made.requests) {
    for (const Berth& berth : request.berths) {
      const Bank& bank = made.banks[berth.bank];
      if (request.pin == kNone) continue;
      if (request.pin + request.item.size > bank.capacity) return false;
      for (const Range& range : bank.reserved) {
        if (std::max(request.pin, range.start) < std::min(request.pin + request.item.size, range.stop)) return false;
      }
    }
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  const int seeds = argc > 1 ? std::atoi(argv[1]) : 300;
  int plans = 0, compared = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    const int size = seed % 10 == 0 ? 150 : seed % 13;
    const Case made = make_case(seed, size, seed % 3 == 0 ? Bytes{1} << 48 : 1);
    require(find_overlap(made.uses).has_value() == any_pair_overlaps(made.uses), "the sweep missed an overlap", seed);
    if (!pins_are_possible(made)) continue;
    const Problem problem = make_problem(made.requests, made.uses, made.banks);
    Options options;
    options.effort = 4000;
    options.threads = 1 + seed % 4 / 2;
    const Result first = solve(problem, options);
    options.disabled = kHeuristics | 1u << seed % 11;
    const Result second = solve(problem, options);
    const Bytes height = first.found ? validate(made, first, seed) : 0;
    const Bytes other_height = second.found ? validate(made, second, seed) : 0;
    plans += first.found;
    if (!first.proven || !second.proven) continue;
    ++compared;
    require(first.found == second.found, "a rule changed whether there is a plan", seed);
    require(made.banks.size() > 1 || height == other_height, "a rule changed the optimum", seed);
  }
  require(plans > seeds / 2 && compared > seeds / 3, "too few cases were solved to mean anything", seeds);
  std::printf("%d plans checked, %d proofs compared\n", plans, compared);
}

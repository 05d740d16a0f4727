#include "solver.h"

#include <numeric>
#include <set>

#include "assigner.h"
#include "enumerator.h"
#include "team.h"

namespace snugfit {
namespace {

using BankSet = std::uint64_t;

BankSet banks_of(const Request& request) {
  BankSet set = 0;
  for (const Berth& berth : request.berths) set |= BankSet{1} << berth.bank;
  return set;
}

std::vector<int> list_banks(BankSet set) {
  std::vector<int> banks;
  for (int bank = 0; bank < 64; ++bank) {
    if (set >> bank & 1) banks.push_back(bank);
  }
  return banks;
}

// Leaves each request the banks that could hold it alone; one that takes no bytes keeps only the fastest.
// Stops at a request that would have none left, and returns it.
std::optional<int> drop_small_berths(Problem& problem) {
  for (int index = 0; index < count(problem.requests); ++index) {
    Request& request = problem.requests[index];
    const auto too_small = [&](const Berth& berth) {
      const Bank& bank = problem.banks[berth.bank];
      return bank.lowest_allowed(request.item.size, berth.grid, 0) + request.item.size > bank.capacity;
    };
    if (std::all_of(request.berths.begin(), request.berths.end(), too_small)) return index;
    request.berths.erase(std::remove_if(request.berths.begin(), request.berths.end(), too_small), request.berths.end());
    if (request.item.pieces.empty()) request.berths.resize(1);
  }
  return std::nullopt;
}

std::optional<Overload> find_overload(const Problem& problem, BankSet set) {
  Overload overload{0, 0, 0, list_banks(set), {}};
  for (const int bank : overload.banks)
    overload.room = std::min(kUnlimited, overload.room + problem.banks[bank].usable());
  const auto confined = [&](const Request& request) { return (banks_of(request) & ~set) == 0; };
  Load load(problem.sections());
  for (const Request& request : problem.requests) {
    if (confined(request)) load.add(request.item.pieces);
  }
  if ((overload.need = load.peak()) <= overload.room) return std::nullopt;
  const std::vector<Bytes> loads = load.by_section();
  const int section = static_cast<int>(std::find(loads.begin(), loads.end(), overload.need) - loads.begin());
  overload.time = problem.times[section];
  for (int index = 0; index < count(problem.requests); ++index) {
    Bytes bytes = 0;
    for (const Piece& piece : problem.requests[index].item.pieces) {
      if (piece.first <= section && section < piece.last) bytes += piece.stop - piece.start;
    }
    if (bytes > 0 && confined(problem.requests[index])) overload.live.emplace_back(index, bytes);
  }
  return overload;
}

std::optional<Overload> find_overload(const Problem& problem) {
  constexpr std::size_t kMostSets = 256;
  std::set<BankSet> sets;
  BankSet all = 0;
  for (const Request& request : problem.requests) {
    if (sets.size() < kMostSets) sets.insert(banks_of(request));
    all |= banks_of(request);
  }
  sets.insert(all);
  for (const BankSet set : sets) {
    if (std::optional<Overload> overload = find_overload(problem, set)) return overload;
  }
  return std::nullopt;
}

struct Choice {
  Plan plan;
  bool proven;  // that no choice is better; or, if the plan is incomplete, that none fits
};

Choice choose_banks(const Problem& problem, const Options& options, Budget& budget) {
  const Rules rules{options.disabled};
  std::vector<Assigner> team{Assigner(problem, rules, budget)};
  if (const std::optional<Plan> hinted = plan_from_hints(problem, budget)) team[0].offer(*hinted);
  const auto improve = [&](Budget&& part, bool until_it_fits) {
    for (Assigner& assigner : team) assigner.until_it_fits = until_it_fits;
    run_team(team, part, [](const Assigner&) {});
  };
  if (!team[0].ideal() && Enumerator::suits(problem)) {
    if (rules[kHeuristics]) improve(budget.at_most(kMillisecond), false);
    Enumerator enumerator(problem, team[0].plan(), rules);
    Budget part = budget.share(3);
    if (enumerator.run(part)) return {enumerator.best(), true};
    team[0].offer(enumerator.best());
  }
  while (count(team) < options.threads) {
    team.push_back(team[0]);
    team.back().reseed(count(team));
  }
  improve(budget.share(1), true);
  improve(budget.share(options.minimize ? 2 : 1), false);
  return {team[0].plan(), team[0].ideal()};
}

class Solver {
 public:
  Solver(Problem problem, const Options& options, const Poll& poll)
      : problem_(std::move(problem)),
        options_(options),
        clock_(options.seconds, [this, &poll] { return !poll || poll(height_, result_.bound); }),
        budget_(clock_, options.effort * kMicrosecond) {}

  Result run() {
    Load load(problem_.sections());
    for (const Request& request : problem_.requests) load.add(request.item.pieces);
    result_.bound = load.peak();
    result_.proven = true;
    result_.misfit = drop_small_berths(problem_);
    if (result_.misfit) {
      result_.tight_banks = list_banks(banks_of(problem_.requests[*result_.misfit]));
      return result_;
    }
    result_.overload = find_overload(problem_);
    if (result_.overload) return result_;

    const auto open = [](const Request& request) { return request.berths.size() > 1; };
    banks_given_ = std::none_of(problem_.requests.begin(), problem_.requests.end(), open);
    const Choice choice = banks_given_ ? Choice{given_banks(), true} : choose_banks(problem_, options_, budget_);
    result_.proven = choice.proven;
    if (choice.plan.complete()) {
      lower_banks(choice.plan);
    } else {
      BankSet tight = 0;
      for (const int index : choice.plan.members(kNoBank)) tight |= banks_of(problem_.requests[index]);
      result_.tight_banks = list_banks(tight);
    }
    return result_;
  }

 private:
  Plan given_banks() {
    if (std::optional<Plan> hinted = plan_from_hints(problem_, budget_)) return *hinted;
    Plan plan{{}, Offsets(problem_.requests.size(), kNone)};
    for (const Request& request : problem_.requests) plan.banks.push_back(request.berths[0].bank);
    return plan;
  }

  // Every bank first gets to fit, and only then is any made lower.
  void lower_banks(Plan plan) {
    const int banks = count(problem_.banks);
    heights_.assign(banks, kNone);
    bounds_.assign(banks, 0);
    if (banks > 1) {
      for (int bank = 0; bank < banks; ++bank) {
        if (!lower(plan, bank, problem_.banks[bank].capacity, budget_.share(1))) return;
      }
    }
    for (int bank = 0; bank < banks; ++bank) {
      int waiting = 0;
      for (int later = bank; later < banks; ++later) waiting += heights_[later] != bounds_[later];
      if (heights_[bank] == bounds_[bank]) continue;
      if (!lower(plan, bank, options_.minimize ? 0 : problem_.banks[bank].capacity, budget_.share(waiting))) return;
    }
    result_.found = true;
    result_.proven &= heights_ == bounds_;
    result_.banks = std::move(plan.banks);
    result_.offsets = std::move(plan.offsets);
  }

  // False if the bank does not fit.
  bool lower(Plan& plan, int bank, Bytes enough, Budget&& budget) {
    const std::vector<int> members = plan.members(bank);
    const Bytes capacity = problem_.banks[bank].capacity;
    PackOptions options;
    options.enough = enough;
    options.rules = {options_.disabled};
    options.threads = options_.threads;
    options.report = [&](Bytes height, Bytes bound) { record(bank, height <= capacity ? height : kNone, bound); };
    bool placed = true;
    for (const int index : members) {
      options.start.push_back(plan.offsets[index]);
      placed &= plan.offsets[index] != kNone || problem_.requests[index].item.pieces.empty();
    }
    if (!placed) options.start.clear();
    const Packed packed = pack_bank(problem_, bank, members, options, budget);
    options.report(packed.height, packed.bound);
    if (packed.height > capacity) {
      result_.proven = banks_given_ && packed.bound > capacity;
      result_.tight_banks = {bank};
      if (banks_given_ && packed.height < kUnlimited) result_.least = packed.bound, result_.nearest = packed.height;
      return false;
    }
    for (int i = 0; i < count(members); ++i) plan.offsets[members[i]] = packed.offsets[i];
    return true;
  }

  void record(int bank, Bytes height, Bytes bound) {
    heights_[bank] = height;
    bounds_[bank] = std::max(bounds_[bank], std::min(bound, kUnlimited));
    const bool all_fit = std::find(heights_.begin(), heights_.end(), kNone) == heights_.end();
    height_ = all_fit ? sum(heights_) : kNone;
    // A bank's bound holds for the requests it was given, so it bounds every plan only if there was no other choice.
    if (banks_given_) result_.bound = std::max(result_.bound, sum(bounds_));
  }

  static Bytes sum(const std::vector<Bytes>& values) {
    return std::accumulate(values.begin(), values.end(), Bytes{0},
                           [](Bytes a, Bytes b) { return std::min(2 * kUnlimited, a + b); });
  }

  Problem problem_;
  const Options options_;
  Clock clock_;
  Budget budget_;
  bool banks_given_ = true;
  std::vector<Bytes> heights_, bounds_;  // by bank
  Bytes height_ = kNone;
  Result result_;
};

}  // namespace

Result solve(Problem problem, const Options& options, const Poll& poll) {
  return Solver(std::move(problem), options, poll).run();
}

}  // namespace snugfit

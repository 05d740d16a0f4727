#include "enumerator.h"

namespace snugfit {

bool Enumerator::suits(const Problem& problem) {
  const auto open = [](const Request& request) { return request.berths.size() > 1; };
  return std::count_if(problem.requests.begin(), problem.requests.end(), open) <= 40;
}

Enumerator::Enumerator(const Problem& problem, const Plan& best, Rules rules)
    : problem_(problem), rules_(rules), plan_(best), best_(best) {
  for (int index = 0; index < count(problem.requests); ++index) {
    plan_.banks[index] = problem.requests[index].berths[0].bank;
    if (problem.requests[index].berths.size() > 1) open_.push_back(index);
  }
  std::stable_sort(open_.begin(), open_.end(),
                   [&](int a, int b) { return problem.requests[a].traffic > problem.requests[b].traffic; });
  hope_ = plan_.traffic(problem);
  if (best.complete()) best_traffic_ = best.traffic(problem);
  for (const Bank& bank : problem.banks) room_.emplace_back(problem.sections(), bank.usable());
}

bool Enumerator::run(Budget& budget) {
  for (int index = 0; index < count(problem_.requests); ++index) {
    if (problem_.requests[index].berths.size() == 1) add_load(index, plan_.banks[index], 1, budget);
  }
  choose(0, budget);
  return thorough_;
}

void Enumerator::choose(int depth, Budget& budget) {
  budget.spend(30);
  if ((rules_[kTrafficBound] || depth == count(open_)) && hope_ <= best_traffic_) return;
  if (budget.exhausted()) {
    thorough_ = false;
    return;
  }
  if (depth == count(open_)) return try_to_pack(budget);
  const int index = open_[depth];
  const Request& request = problem_.requests[index];
  hope_[request.berths[0].bank] -= request.traffic;
  for (const Berth& berth : request.berths) {
    plan_.banks[index] = berth.bank;
    hope_[berth.bank] += request.traffic;
    if (add_load(index, berth.bank, 1, budget) || !rules_[kSectionLoad]) choose(depth + 1, budget);
    add_load(index, berth.bank, -1, budget);
    hope_[berth.bank] -= request.traffic;
  }
  hope_[request.berths[0].bank] += request.traffic;
}

// False if the bank is then overloaded.
bool Enumerator::add_load(int request, int bank, int sign, Budget& budget) {
  bool fits = true;
  for (const Piece& piece : problem_.requests[request].item.pieces) {
    for (int section = piece.first; section < piece.last; ++section) {
      fits &= (room_[bank][section] -= sign * (piece.stop - piece.start)) >= 0;
    }
    budget.spend(5 + piece.last - piece.first);
  }
  return fits;
}

void Enumerator::try_to_pack(Budget& budget) {
  constexpr std::size_t kMostWordsKept = 1 << 24;
  if (packed_.size() * (plan_.banks.size() + 16) > kMostWordsKept) packed_.clear();
  for (int bank = 0; bank < count(problem_.banks); ++bank) {
    std::uint64_t chosen = 0;
    for (const int index : open_) chosen = 2 * chosen + (plan_.banks[index] == bank);
    const std::vector<int> members = plan_.members(bank);
    budget.spend(300 + 2 * count(plan_.banks));
    const auto [entry, fresh] = packed_.try_emplace({bank, chosen});
    if (fresh) {
      PackOptions options;
      options.enough = problem_.banks[bank].capacity;
      options.rules = rules_;
      Budget part = budget.share(4);
      const Packed packed = pack_bank(problem_, bank, members, options, part);
      if (packed.height <= options.enough) entry->second = packed.offsets;
      thorough_ &= packed.height <= options.enough || packed.bound > options.enough;
    }
    if (!entry->second) return;
    for (int i = 0; i < count(members); ++i) plan_.offsets[members[i]] = (*entry->second)[i];
  }
  best_ = plan_;
  best_traffic_ = hope_;
}

}  // namespace snugfit

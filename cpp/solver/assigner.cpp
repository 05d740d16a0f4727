#include "assigner.h"

#include <numeric>
#include <tuple>
#include <utility>

#include "fill.h"

namespace snugfit {

Assigner::Assigner(const Problem& problem, Rules rules, Budget& budget) : problem_(problem), rules_(rules) {
  Bytes everything = 0, highest_pin = 0;
  std::size_t pieces = 0;
  for (const Request& request : problem.requests) {
    pieces += request.item.pieces.size();
    if (!request.item.pieces.empty()) movable_.push_back(count(plan_.banks));
    plan_.banks.push_back(request.item.pieces.empty() ? request.berths[0].bank : kNoBank);
    plan_.offsets.push_back(kNone);
    Bytes alignment = 1;
    for (const Berth& berth : request.berths) alignment = std::max(alignment, berth.grid.alignment);
    everything += request.item.size + alignment;
    highest_pin = std::max(highest_pin, request.pin);
  }
  for (const Bank& bank : problem.banks) {
    const Bytes reserved = bank.reserved.empty() ? 0 : bank.reserved.back().stop;
    roomy_.push_back(std::max(highest_pin, reserved) + everything <= bank.capacity);
  }
  std::stable_sort(movable_.begin(), movable_.end(),
                   [&](int a, int b) { return problem.requests[a].item.first() < problem.requests[b].item.first(); });
  Budget grace = budget.grace(2 * pieces);
  rebuild(movable_, {kTrafficPerContendedArea, 0, 0}, grace);
  rebuild(movable_, {kSize, 0, 0}, grace);
}

void Assigner::step(Budget& budget) {
  if (challenger_ && random_.below(2) == 0) return mend_challenger(budget);
  if (const int step = steps_++; step < 2 * kWorths) {
    return rebuild(movable_, {static_cast<Worth>(step / 2), 0, step % 2 == 0 ? 2 * kMicrosecond : 0}, budget);
  }
  const Work before = budget.spent();
  const bool whole = spent_on_whole_ * (fits() ? 4 : 1) <= spent_on_windows_;
  const Tactic tactic = random_tactic(whole);
  rebuild(whole ? movable_ : choose_window(), tactic, budget);
  (whole ? spent_on_whole_ : spent_on_windows_) += budget.spent() - before;
}

Assigner::Tactic Assigner::random_tactic(bool whole) {
  Tactic tactic;
  tactic.worth = static_cast<Worth>(random_.below(fits() && random_.below(4) > 0 ? kSize : kWorths));
  tactic.noise = random_.fraction();
  tactic.noise *= tactic.noise * (whole ? 0.75 : 3);
  tactic.packing = random_.below(2) * 4 * kMicrosecond * (whole ? lengths_.next() : 1);
  if (!roomy_.back()) tactic.by_size_from = 1 + random_.below(count(problem_.banks));
  return tactic;
}

void Assigner::mend_challenger(Budget& budget) {
  constexpr int kPatience = 40;
  Plan champion = std::exchange(plan_, *std::exchange(challenger_, std::nullopt));
  recount();
  const int missing_before = missing_;
  const Tactic tactic = random_tactic(false);
  rebuild(choose_window(), tactic, budget);
  challenger_failures_ = missing_ < missing_before ? 0 : challenger_failures_ + 1;
  const bool promising = plan_.traffic(problem_) > champion.traffic(problem_);
  if (promising && fits()) return;
  if (promising && challenger_failures_ < kPatience) challenger_ = std::move(plan_);
  plan_ = std::move(champion);
  recount();
}

// The requests near one that has no bank, or has a slower one than it might.
std::vector<int> Assigner::choose_window() {
  const int size = count(movable_);
  int centre = random_.below(size);
  for (int tries = 0; tries < size; ++tries, centre = random_.below(size)) {
    const int bank = plan_.banks[movable_[centre]];
    if (fits() ? bank != problem_.requests[movable_[centre]].berths[0].bank : bank == kNoBank) break;
  }
  const Item& item = problem_.requests[movable_[centre]].item;
  const int reach = 2 << random_.below(6), overhang = reach << random_.below(4);
  const int first = item.first() - random_.below(reach), last = item.last() + random_.below(reach);
  std::vector<int> free;
  for (const int index : movable_) {
    const int from = problem_.requests[index].item.first(), to = problem_.requests[index].item.last();
    if (from >= last) break;
    if (first < to && first - overhang <= from && to <= last + overhang) free.push_back(index);
  }
  return free;
}

void Assigner::rebuild(const std::vector<int>& free, const Tactic& tactic, Budget& budget) {
  budget.spend(2000 + 25 * count(plan_.banks));
  const Plan before = plan_;
  // Requests that had no bank go first at times, and so does one that is in a slow bank.
  std::vector<char> urgent(plan_.banks.size());
  if (tactic.noise > 0 && random_.below(2) == 0) {
    for (const int index : free) urgent[index] = plan_.banks[index] == kNoBank;
    urgent[free[random_.below(count(free))]] = true;
  }
  for (const int index : free) plan_.banks[index] = kNoBank, plan_.offsets[index] = kNone;
  for (int bank = 0; bank < count(problem_.banks); ++bank) refill(bank, free, urgent, tactic, budget);
  if (score(plan_, free) < score(before, free)) {
    if (fits() && !challenger_ && free.size() == movable_.size() &&
        plan_.traffic(problem_) > before.traffic(problem_)) {
      challenger_ = plan_, challenger_failures_ = 0;
    }
    plan_ = before;
  }
  recount();
}

void Assigner::refill(int bank, const std::vector<int>& free, const std::vector<char>& urgent, const Tactic& tactic,
                      Budget& budget) {
  Arena arena{problem_.banks[bank], {}, {}, problem_.sections()};
  Piece span{arena.sections, 0, 0, 0};
  std::vector<int> candidates;
  Offsets pins;
  for (const int index : free) {
    const Request& request = problem_.requests[index];
    const Berth* berth = request.berth_in(bank);
    if (!berth || plan_.banks[index] != kNoBank) continue;
    if (roomy_[bank] && request.pin == kNone) {
      plan_.banks[index] = bank;
      continue;
    }
    candidates.push_back(index);
    pins.push_back(request.pin);
    arena.items.push_back({request.item.size, berth->grid, request.item.pieces});
    span.first = std::min(span.first, request.item.first()), span.last = std::max(span.last, request.item.last());
  }
  if (candidates.empty()) return;
  for (const int index : movable_) {
    if (plan_.banks[index] != bank || plan_.offsets[index] == kNone) continue;
    for (const Piece& piece : problem_.requests[index].item.pieces) {
      if (piece.meets(span)) arena.obstacles.push_back(piece.shifted(plan_.offsets[index]));
    }
  }
  arena.compress();
  budget.spend(5 * count(movable_) + 250 * count(candidates) + 20 * static_cast<Work>(arena.piece_count()));

  const std::vector<double> worth =
      worths(arena, candidates, bank < tactic.by_size_from ? tactic.worth : kSize, tactic.noise);
  Order order(candidates.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int i) {
    const bool last_chance = problem_.requests[candidates[i]].berths.back().bank == bank;
    const bool immovable = last_chance && pins[i] != kNone;
    const double weight = last_chance && tactic.noise == 0 ? 0 : worth[i];
    return std::tuple(immovable, last_chance, urgent[candidates[i]], weight, arena.items[i].size);
  };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return key(a) > key(b); });
  const Offsets offsets = fill(arena, pins, order, tactic.packing * count(order), rules_, random_, budget);
  for (int i = 0; i < count(candidates); ++i) {
    if (offsets[i] != kNone) plan_.banks[candidates[i]] = bank, plan_.offsets[candidates[i]] = offsets[i];
  }
}

std::vector<double> Assigner::worths(const Arena& arena, const std::vector<int>& requests, Worth worth, double noise) {
  // A section's price is the share of the bytes wanting it that cannot have it.
  Load load(arena.sections);
  load.add(arena.obstacles);
  for (const Item& item : arena.items) load.add(item.pieces);
  const double room = static_cast<double>(arena.bank.usable());
  std::vector<double> price_before{0};
  for (const Bytes bytes : load.by_section()) {
    price_before.push_back(price_before.back() + std::max(0.01, 1 - room / (static_cast<double>(bytes) + 1)));
  }
  std::vector<double> worths;
  for (int i = 0; i < count(requests); ++i) {
    const Item& item = arena.items[i];
    const double size = static_cast<double>(item.size);
    const double traffic = static_cast<double>(problem_.requests[requests[i]].traffic);
    double cost = 0;
    for (const Piece& piece : item.pieces) {
      cost += static_cast<double>(piece.stop - piece.start) * (price_before[piece.last] - price_before[piece.first]);
    }
    const double by_worth[kWorths] = {traffic / cost, traffic / item.area(), traffic / size, traffic, size,
                                      item.area()};
    worths.push_back(by_worth[worth] * (1 + noise * random_.fraction()));
  }
  return worths;
}

bool Assigner::Score::operator<(const Score& other) const {
  return std::tie(placed, traffic, area) < std::tie(other.placed, other.traffic, other.area);
}

Assigner::Score Assigner::score(const Plan& plan, const std::vector<int>& requests) const {
  Score score{0, std::vector<Bytes>(problem_.banks.size()), std::vector<double>(problem_.banks.size())};
  bool complete = true;
  for (const int index : requests) {
    const Request& request = problem_.requests[index];
    complete &= plan.banks[index] != kNoBank;
    if (plan.banks[index] == kNoBank) continue;
    score.placed += request.item.size;
    score.traffic[plan.banks[index]] += request.traffic;
    score.area[plan.banks[index]] += request.item.area();
  }
  // Until everything fits, traffic must not hold the search back.
  if (!complete) score.traffic.clear(), score.area.clear();
  return score;
}

void Assigner::offer(const Plan& plan) {
  if (!(score(plan_, movable_) < score(plan, movable_))) return;
  for (const int index : movable_) plan_.banks[index] = plan.banks[index], plan_.offsets[index] = plan.offsets[index];
  recount();
}

void Assigner::recount() {
  missing_ = demoted_ = 0;
  for (const int index : movable_) {
    const Request& request = problem_.requests[index];
    missing_ += plan_.banks[index] == kNoBank;
    demoted_ += request.traffic > 0 && plan_.banks[index] != request.berths[0].bank;
  }
}

}  // namespace snugfit

// Chooses banks by local search: frees the requests of a stretch of time, fills the banks with them again from the
// fastest down, and keeps the result unless it is worse.
#pragma once

#include <climits>

#include "orders.h"
#include "plan.h"

namespace snugfit {

class Assigner {
 public:
  // Makes a first plan, whatever the budget. It may leave requests without a bank.
  Assigner(const Problem& problem, Rules rules, Budget& budget);

  void offer(const Plan& plan);
  void learn_from(const Assigner& other) { offer(other.plan_); }
  void reseed(int seat) { random_ = Random(seat); }
  void step(Budget& budget);

  const Plan& plan() const { return plan_; }
  bool fits() const { return missing_ == 0; }
  // Every request with traffic is in the fastest bank that it may use.
  bool ideal() const { return fits() && demoted_ == 0; }

  bool until_it_fits = false;
  bool done() const { return until_it_fits ? fits() : ideal(); }

 private:
  enum Worth { kTrafficPerContendedArea, kTrafficPerArea, kTrafficPerByte, kTraffic, kSize, kArea, kWorths };
  struct Tactic {
    Worth worth;
    double noise;
    Work packing;                // per request
    int by_size_from = INT_MAX;  // this bank and the slower ones take the largest first, which helps to fit
  };
  struct Score {
    Bytes placed = 0;
    std::vector<Bytes> traffic;
    std::vector<double> area;  // breaks ties: what is in a fast bank does not make a slow one higher
    bool operator<(const Score& other) const;
  };

  Tactic random_tactic(bool whole);
  void mend_challenger(Budget& budget);
  std::vector<int> choose_window();
  void rebuild(const std::vector<int>& free, const Tactic& tactic, Budget& budget);
  void refill(int bank, const std::vector<int>& free, const std::vector<char>& urgent, const Tactic& tactic,
              Budget& budget);
  std::vector<double> worths(const Arena& arena, const std::vector<int>& requests, Worth worth, double noise);
  Score score(const Plan& plan, const std::vector<int>& requests) const;
  void recount();

  const Problem& problem_;
  const Rules rules_;
  std::vector<int> movable_;  // the requests that have pieces, by time
  std::vector<char> roomy_;   // by bank: it can take everything, however badly packed
  Plan plan_;
  // A plan with more traffic that does not fit yet. Long-lived requests seldom change banks in any other way.
  std::optional<Plan> challenger_;
  int challenger_failures_ = 0;
  int missing_ = 0, demoted_ = 0, steps_ = 0;
  Work spent_on_whole_ = 0, spent_on_windows_ = 0;
  Random random_{0};
  Luby lengths_;
};

}  // namespace snugfit

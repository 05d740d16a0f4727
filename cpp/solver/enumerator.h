// Tries every choice of banks that could beat a given plan. It is what proves a small problem optimal or impossible.
#pragma once

#include <map>

#include "plan.h"

namespace snugfit {

class Enumerator {
 public:
  static bool suits(const Problem& problem);

  // `best` may be incomplete.
  Enumerator(const Problem& problem, const Plan& best, Rules rules);

  // True if no choice was left untried or undecided.
  bool run(Budget& budget);
  const Plan& best() const { return best_; }

 private:
  void choose(int depth, Budget& budget);
  void try_to_pack(Budget& budget);
  bool add_load(int request, int bank, int sign, Budget& budget);

  const Problem& problem_;
  const Rules rules_;
  std::vector<int> open_;  // the requests that have a choice, most traffic first
  Plan plan_, best_;
  std::vector<Bytes> hope_;               // traffic by bank, if every request still open got its fastest
  std::vector<Bytes> best_traffic_;       // empty while there is no plan
  std::vector<std::vector<Bytes>> room_;  // by bank and section
  std::map<std::pair<int, std::uint64_t>, std::optional<Offsets>> packed_;  // by bank and set of open requests
  bool thorough_ = true;
};

}  // namespace snugfit

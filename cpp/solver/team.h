// Runs several searches side by side. They exchange results only after fixed amounts of work, so the outcome does not
// depend on how the threads are scheduled.
#pragma once

#include <future>
#include <utility>
#include <vector>

#include "budget.h"

namespace snugfit {

// A Search has done(), step(Budget&) and learn_from(const Search&). In the end the first knows all that any found.
template <class Search, class Report>
void run_team(std::vector<Search>& team, Budget& budget, Report report) {
  constexpr Work kLongestRound = 32 * kMillisecond;
  for (Work round = kMillisecond; !team[0].done() && !budget.exhausted(); round = std::min(2 * round, kLongestRound)) {
    const auto work = [&whole = std::as_const(budget), round](Search* search) {
      Budget own = whole.detached();
      while (!search->done() && own.spent() < round && !own.exhausted()) search->step(own);
      return own.spent() + kMicrosecond;
    };
    std::vector<std::future<Work>> others;
    for (std::size_t i = 1; i < team.size(); ++i) {
      // Given both policies, a search runs on this thread if the system has no other to give.
      others.push_back(std::async(std::launch::async | std::launch::deferred, work, &team[i]));
    }
    Work spent = work(&team[0]);
    for (std::future<Work>& other : others) {
      while (other.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout) budget.poll();
      spent = std::max(spent, other.get());
    }
    budget.spend(spent);
    for (std::size_t i = 1; i < team.size(); ++i) team[0].learn_from(team[i]);
    for (std::size_t i = 1; i < team.size(); ++i) team[i].learn_from(team[0]);
    budget.poll();
    report(team[0]);
  }
}

}  // namespace snugfit

#include "overlap.h"

#include <map>
#include <numeric>

namespace snugfit {

std::optional<std::pair<int, int>> find_overlap(const std::vector<Use>& uses) {
  std::vector<int> order(uses.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return uses[a].lower < uses[b].lower; });

  // From each key up to the next: the use that holds those bytes longest, of the uses begun so far.
  constexpr int kNobody = -1;
  std::map<Bytes, int> holders{{INT64_MIN, kNobody}};
  const auto cut = [&](Bytes at) {
    const auto after = holders.upper_bound(at);
    return holders.try_emplace(after, at, std::prev(after)->second);
  };
  for (const int index : order) {
    const Use& use = uses[index];
    const auto end = cut(use.stop);
    for (auto part = cut(use.start); part != end;) {
      const int holder = part->second;
      if (holder != kNobody && uses[holder].upper > use.lower && uses[holder].owner != use.owner) {
        return std::pair{holder, index};
      }
      if (holder == kNobody || uses[holder].upper <= use.upper) part->second = index;
      part = std::prev(part)->second == part->second ? holders.erase(part) : std::next(part);
    }
  }
  return std::nullopt;
}

}  // namespace snugfit
